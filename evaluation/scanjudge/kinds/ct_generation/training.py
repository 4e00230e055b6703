"""The training set, reduced to what the search for copies needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scanjudge.core.errors import Finding, count, excerpt
from scanjudge.core.types import Array
from scanjudge.features.volumes import FULL_HU, Volume
from scanjudge.io.planes import Plane, orthogonal_planes
from scanjudge.io.records import fingerprint
from scanjudge.kinds.ct_generation.measuring import miniature_of, voxel_digest
from scanjudge.metrics.copies import CopySearch, Imprint
from scanjudge.metrics.resize import Miniature, resized

IMPRINT_VERSION = 1  # raise it when a change moves any imprint: stores made before are then stale
_PREVIEW_SIDE = 64


@dataclass(frozen=True)
class Preview:
    """An axial, a coronal and a sagittal slice, small enough to keep for every training scan."""

    grey: Array  # (plane, row, column), with 0 to 255 for `FULL_HU`
    extent_mm: tuple[float, ...]

    @classmethod
    def of(cls, miniature: Miniature) -> Preview:
        side = _PREVIEW_SIDE
        grey = np.rint(255 * resized(miniature.windowed(), (side,) * 3)).astype(np.uint8)
        planes = orthogonal_planes(grey, (1, 1, 1), (side // 3, side // 2, side // 2))
        return cls(np.stack([pixels for _, pixels, _ in planes]), miniature.extent_mm)

    def planes(self) -> list[Plane]:
        x, y, z = np.divide(self.extent_mm, _PREVIEW_SIDE).tolist()
        axial, coronal, sagittal = np.interp(self.grey, (0, 255), FULL_HU)
        return [("axial", axial, (y, x)), ("coronal", coronal, (z, x)), ("sagittal", sagittal, (z, y))]


@dataclass(frozen=True)
class TrainingScan:
    name: str
    sha256: str  # of its file; empty for an array
    digest: str
    imprint: Imprint
    preview: Preview

    @classmethod
    def of(cls, name: str, volume: Volume, sha256: str = "") -> TrainingScan:
        miniature = miniature_of(volume)
        return cls(name, sha256, voxel_digest(volume), Imprint.of(miniature), Preview.of(miniature))


@dataclass(frozen=True)
class Copy:
    """A generated volume that copies `source`. `strength` is near 1 for the same voxels."""

    source: TrainingScan
    strength: float
    mirrored: bool
    preview: Preview  # turned the way its source is

    def details(self) -> dict[str, str | float | bool]:
        return {"source": self.source.name, "strength": self.strength, "mirrored": self.mirrored}


@dataclass(frozen=True)
class TrainingSet:
    scans: Sequence[TrainingScan]

    @cached_property
    def _by_digest(self) -> dict[str, TrainingScan]:
        """Each scan once, under its first name: a repeat would look like a pattern that all scans have."""
        first = {scan.digest: scan for scan in reversed(self.scans)}
        return dict(sorted(first.items()))

    @cached_property
    def _search(self) -> CopySearch:
        return CopySearch([scan.imprint for scan in self._by_digest.values()])

    @property
    def digest(self) -> str:
        return fingerprint(IMPRINT_VERSION, list(self._by_digest))

    def copy_in(self, miniature: Miniature, digest: str) -> Copy | None:
        """Whether a volume with this miniature and voxel digest is a copy, and of what."""
        if digest in self._by_digest:
            return Copy(self._by_digest[digest], 1.0, False, Preview.of(miniature))
        match = self._search.match(miniature)
        if not match.is_copy:
            return None
        source = list(self._by_digest.values())[match.source]
        shown = miniature.mirrored() if match.mirrored else miniature
        return Copy(source, match.strength, match.mirrored, Preview.of(shown))

    @cached_property
    def notices(self) -> list[Finding]:
        smooth = [scan.name for scan in self.scans if not scan.imprint.has_texture]
        cause = f"only exact copies can be found of {count(len(smooth), 'training scan')} without fine texture"
        return [Finding.general(cause, excerpt(smooth))] if smooth else []
