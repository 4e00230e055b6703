"""How the volumes of either side are found and read, and what a plug-in's metric is given of them."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import ClassVar

from scanjudge.contract.places import PerCase
from scanjudge.contract.readers.images import as_floats
from scanjudge.contract.rules import Assignment, Claim, Expected, Files, Place, Read, Reader, Rules, duplicate
from scanjudge.contract.task import PREDICTION, Case
from scanjudge.core.errors import Finding, GroundTruthError, count, excerpt
from scanjudge.core.limits import Limits
from scanjudge.core.types import Array
from scanjudge.features.preprocess import Intensity
from scanjudge.features.volumes import EXTENT_MM, Reading, Volume
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.grid import LPS, Grid
from scanjudge.io.images import open_image
from scanjudge.io.names import VOLUME_SUFFIXES, names_labels, split_name
from scanjudge.io.source import Source

REFERENCE = "reference"
READING_BYTES = 1 << 30
_REAL = re.compile(r"(?i)(?<![a-z])(real|gts?|(ground)?truth|ref(erence)?s?|targets?|labels(t[rs])?)(?![a-z])")


class CtVolume(Reader[Volume]):
    """A volume on a grid of its own, turned upright and onto the Hounsfield scale."""

    read_only: ClassVar[bool] = True
    is_reference: ClassVar[bool] = False

    intensity: Intensity = "hu"
    check_hounsfield: bool = True
    as_simpleitk: bool = False

    @property
    def reading(self) -> Reading:
        return Reading(self.intensity, self.check_hounsfield, self.as_simpleitk)

    def inspect(self, files: Files, expected: Expected) -> None:
        with open_image(files[0], expected.limits) as image:
            self.reading.grid(image)

    def read(self, files: Files, expected: Expected) -> Read[Volume]:
        volume = self.reading.from_file(files[0], expected.limits, is_reference=self.is_reference)
        volume.hu_ijk.setflags(write=False)
        return Read(volume.oriented(LPS), volume.notices)

    def memory_bytes(self, expected: Expected) -> int:
        return READING_BYTES // (8 if self.is_reference else 2)

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        return [
            f"Each file is one 3D volume {self._scale()}, with no NaN.",
            "Any grid will do, with a true spacing and direction in the header. "
            f"Each axis must span {EXTENT_MM[0]:g} to {EXTENT_MM[1]:g} mm.",
        ]

    def masks_among(self, files: Collection[Source]) -> list[Finding]:
        """An unpaired set takes every volume, and only the check of Hounsfield units shows that one is a label map.

        A name that all files have, such as a folder `gt`, tells none apart.
        """
        names = [file.name for file in files if _is_named_as_mask(file.name)]
        if len(names) in (0, len(files)) or (self.intensity == "hu" and self.check_hounsfield):
            return []
        cause = "a file with the name of a label map would count among the volumes"
        return [Finding(excerpt(names), cause, fix="Move masks out of the folder, and rename any scan.")]

    def _scale(self) -> str:
        if self.intensity == "hu":
            return "in Hounsfield units (air is -1000)"
        if self.intensity == "percentiles":
            return "on any scale (each is scaled between its 0.5th and 99.5th percentile)"
        return f"on the references' scale (values beyond {self.intensity[0]:g} to {self.intensity[1]:g} are clipped)"


class ReferenceVolume(CtVolume):
    is_reference: ClassVar[bool] = True


class Generated:
    """What a plug-in's metric is given. The arrays are read-only floats, and their axes point left, back and up."""

    def __init__(self, case: Case) -> None:
        self.case = case.name
        self._case = case
        self._is_paired = isinstance(case.inputs[PREDICTION].place, PerCase)
        self._floats: dict[str, Array] = {}

    @property
    def prediction(self) -> Array:
        """In Hounsfield units. Any other `intensity` is mapped onto -1000 to 1000."""
        return self._hu(PREDICTION)

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        return tuple(self._volume(PREDICTION).spacing_mm.tolist())

    @property
    def reference(self) -> Array | None:
        """Read on first use, on a grid of its own. None in an unpaired task."""
        return self._hu(REFERENCE) if self._is_paired else None

    @property
    def reference_spacing_mm(self) -> tuple[float, ...] | None:
        return tuple(self._volume(REFERENCE).spacing_mm.tolist()) if self._is_paired else None

    def _hu(self, role: str) -> Array:
        if role not in self._floats:
            self._floats[role] = as_floats(self._volume(role).hu_ijk)
            self._floats[role].setflags(write=False)
        return self._floats[role]

    def _volume(self, role: str) -> Volume:
        if role not in self._case:
            cause = "a metric reads the reference scan, and only its prepared features are present"
            raise GroundTruthError(Finding(self.case, cause, fix="Keep the scans beside prepared.features."))
        volume: Volume = self._case[role]
        return volume


class Unpaired(Place):
    """A set of `count` volumes under any names."""

    count: int
    or_more: bool

    def __str__(self) -> str:
        return f"{'at least' if self.or_more else 'exactly'} {count(self.count, 'volume')}"

    @property
    def holds_images(self) -> bool:
        return True

    def find(self, folder: TaskFolder, cases: Sequence[str] | None) -> dict[str, Files]:
        return {}

    def claims(self, name: str, rules: Rules) -> Claim:
        return Claim.LOOSE if split_name(name)[1] in VOLUME_SUFFIXES else Claim.NONE

    def assign(self, files: Sequence[Source], rules: Rules, limits: Limits) -> Assignment:
        assert isinstance(rules.reader, CtVolume)
        problems = rules.reader.masks_among(files) or _references_among(files)
        if len(files) < self.count or (len(files) > self.count and not self.or_more):
            problems.append(Finding.general(f"task {rules.id} takes {self}, and got {len(files)}"))
        problems += _namesakes_across_zips(files)
        return Assignment({name: (file,) for name, file in named(files).items()}, problems=problems)

    def instruction(self, rules: Rules) -> str:
        return f"Send {self}, under any names, as `.mha`, `.nii.gz`, `.nii` or `.nrrd`."

    def example_name(self, rules: Rules) -> str:
        return "volume_1.nii.gz"

    def case_of(self, assigned: str) -> str:
        """None, also for a volume that is named like a reference."""
        return ""


def named(files: Sequence[Source]) -> dict[str, Source]:
    """The files of an unpaired set by their names without ending or, if two of those are the same, by their paths."""
    by_stem = {split_name(file.name)[0]: file for file in files}
    return by_stem if len(by_stem) == len(files) else {file.name: file for file in files}


def _is_named_as_mask(name: str) -> bool:
    """Such as `case_seg.nii.gz`, `masks/case.nii.gz` or `labelsTr/case.nii.gz`."""
    last_word = re.split(r"[-_. ]", split_name(name)[0])[-1]
    folders = (re.sub(r"s(T[rs])?$", "", folder) for folder in name.split("/")[:-1])
    return any(map(names_labels, (last_word, *folders)))


def _references_among(files: Sequence[Source]) -> list[Finding]:
    """By their names alone, since a refusal must not tell which scans are in the test set."""
    steps = {file.name: {*file.name.split("/")[:-1], split_name(file.name)[0]} for file in files}
    common = set.intersection(*steps.values())
    names = [name for name in steps if any(map(_REAL.search, steps[name] - common))]
    cause = "a file that is named as a real scan would count among the generated volumes"
    return [Finding(excerpt(names), cause, fix="Send the generated volumes only, or rename it.")] if names else []


def _namesakes_across_zips(files: Sequence[Source]) -> list[Finding]:
    """Two runs of a generator must not be scored as one."""
    by_stem = defaultdict[str, dict[str, Source]](dict)
    for file in files:
        zip_name = file.name.lower().rpartition(".zip/")[0]
        by_stem[split_name(file.name)[0]][zip_name] = file
    return [duplicate(stem, list(by_zip.values())) for stem, by_zip in by_stem.items() if len(by_zip) > 1]
