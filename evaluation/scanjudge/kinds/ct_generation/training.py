"""The training scans, reduced to what the search for copies needs, and the store that stands for their folder."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np

from scanjudge.core.console import log
from scanjudge.core.errors import Finding, MissingDataError, blame_ground_truth, count, excerpt
from scanjudge.core.limits import Limits
from scanjudge.core.types import Array, Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.execution.runner import Runner, accepted_records
from scanjudge.features.volumes import FULL_HU, Reading, Volume
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import TRAINING, DataRoot
from scanjudge.io.folders import children
from scanjudge.io.grid import Plane, orthogonal_planes
from scanjudge.io.names import is_picture
from scanjudge.io.records import fingerprint, read_record, write_record
from scanjudge.kinds.ct_generation.inputs import READING_BYTES
from scanjudge.kinds.ct_generation.stores import Store, require_readable
from scanjudge.metrics.copies import CopySearch, Imprint
from scanjudge.metrics.resize import Miniature, resized
from scanjudge.results.folder import writing_to

IMPRINT_VERSION = 1  # raise it when a change moves any imprint: stores made before are then stale
_PREVIEW_SIDE = 64
PREPARED_TRAINING = "prepared.training"


@dataclass(frozen=True)
class Preview:
    """An axial, a coronal and a sagittal slice, small enough to keep for every training scan."""

    grey: Array  # (plane, row, column), with 0 to 255 for `FULL_HU`
    extent_mm: tuple[float, ...]

    @classmethod
    def of(cls, miniature: Miniature) -> Self:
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
    def of(cls, name: str, volume: Volume, sha256: str = "") -> Self:
        miniature = volume.miniature()
        return cls(name, sha256, volume.digest(), Imprint.of(miniature), Preview.of(miniature))


@dataclass(frozen=True)
class Copy:
    """A generated volume that copies `source`. `strength` is near 1 for the same voxels."""

    source: TrainingScan
    strength: float
    mirrored: bool
    preview: Preview  # turned the way its source is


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


def _to_record(scans: Sequence[TrainingScan]) -> Record:
    imprints = [scan.imprint for scan in scans]
    return {
        "names": [scan.name for scan in scans],
        "sha256": [scan.sha256 for scan in scans],
        "digests": [scan.digest for scan in scans],
        "shapes": [imprint.shape for imprint in imprints],
        "extents_mm": [imprint.extent_mm for imprint in imprints],
        "sketches": np.stack([imprint.sketch for imprint in imprints]),
        "textures": np.frombuffer(b"".join(imprint.texture for imprint in imprints), np.uint8),
        "texture_ends": np.cumsum([len(imprint.texture) for imprint in imprints]),
        "previews": np.stack([scan.preview.grey for scan in scans]),
    }


def _from_record(record: Record) -> list[TrainingScan]:
    scans = []
    for n, (start, end) in enumerate(pairwise([0, *record["texture_ends"]])):
        extent_mm, texture = tuple(record["extents_mm"][n]), record["textures"][start:end].data
        imprint = Imprint(record["sketches"][n], texture, tuple(record["shapes"][n]), extent_mm)
        preview = Preview(record["previews"][n], extent_mm)
        scans.append(TrainingScan(record["names"][n], record["sha256"][n], record["digests"][n], imprint, preview))
    return scans


def reduce_file(job: Job[Reading], _: Runtime) -> Record:
    (file,) = job.files
    with blame_ground_truth(f"{TRAINING}/{file.name}"):
        volume = job.plan.from_file(file, job.limits, is_reference=True)
        return _to_record([TrainingScan.of("", volume, file.sha256())])  # no name: the cache goes by content


@dataclass(frozen=True)
class TrainingFolder:
    path: Path | None  # None once the scans have been removed
    store: Store
    reading: Reading

    @classmethod
    def of(cls, folder: TaskFolder, reading: Reading) -> Self:
        beside = (path for place in (folder.home, folder.data) for path in children(place))
        path = next((path for path in beside if path.name.lower() == TRAINING and path.is_dir()), None)
        scans = {}
        if path:
            root = DataRoot(path.resolve())
            require_readable(root)
            scans = {name: root.source(name) for name in root.images if not is_picture(name)}
        store = Store(folder, PREPARED_TRAINING, "prepared training scans", scans)
        if not (store.is_present or folder.allow_empty):
            raise MissingDataError(
                f"Task {folder.id} scores `copies` but has no training scans. Put them in a folder {TRAINING}/ beside "
                "its task files."
            )
        return cls(path, store, reading)

    def is_superseded(self) -> bool:
        """By a store that is up to date."""
        return bool(self.store.scans) and self.store.read(self._read)[0] is not None

    def training_set(self, runner: Runner, limits: Limits) -> tuple[TrainingSet, list[Finding]]:
        stored, notices = self.store.read(self._read)
        training = stored or self._reduced(runner, limits)
        return training, notices + training.notices

    def prepare(self, runner: Runner, limits: Limits) -> list[Finding]:
        training, _ = self.store.read(self._read)
        if training:
            log.info("%s: the prepared training scans are up to date", self.store.folder.id)
        else:
            training = self._reduced(runner, limits)
            with writing_to(self.store.folder.data):
                write_record(self.store.target, _to_record(training.scans), self._key)
        return training.notices

    @property
    def _key(self) -> str:
        return fingerprint(IMPRINT_VERSION, asdict(self.reading))

    def _read(self, path: Path) -> TrainingSet:
        record = read_record(path, self._key)
        self.store.require_scans(dict(zip(record["names"], record["sha256"], strict=True)))
        return TrainingSet(_from_record(record))

    def _reduced(self, runner: Runner, limits: Limits) -> TrainingSet:
        jobs = [
            Job(reduce_file, name, (file,), self.reading, self._key, limits=limits, memory_bytes=READING_BYTES)
            for name, file in self.store.scans.items()
        ]
        with runner.run(jobs, "Reading training scans") as outcomes:
            named = (record | {"names": [job.case]} for job, record in accepted_records(outcomes))
            return TrainingSet([scan for record in named for scan in _from_record(record)])
