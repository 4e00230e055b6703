"""Reads a segmentation in any form: a label map, a mask for each structure, or a DICOM SEG or RTSTRUCT file."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from scanjudge.contract.readers.label_maps import LabelRuns
from scanjudge.contract.rules import Expected, Files, Read
from scanjudge.core.errors import BadFileError, Finding, LimitError, excerpt
from scanjudge.ground_truth.structures import is_background, plain
from scanjudge.ground_truth.task_files import IGNORE
from scanjudge.io.grid import ON_GRID, Grid
from scanjudge.io.images import read_header
from scanjudge.io.names import is_image, without_ending
from scanjudge.io.placement import ReferenceGrid
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.io.structures import Structure, StructureSet, covering, holds_structures, read_structures
from scanjudge.kinds.segmentation.overlaps import Key, Overlapping, merged
from scanjudge.metrics.geometry.runs import Runs

NEEDS_SCAN = "Put each case's scan, as an image or a folder of DICOM slices, in the case's folder or in images/."
NEEDS_NAMES = (
    "In eval_spec.yaml beside the references, give `label_space` each of the label map's values with its "
    "structure's name: {1: liver, 2: spleen}."
)
NO_EXTENT = Grid((2, 2, 2), known="position")  # of a reference that has neither a scan nor a contour


@dataclass(frozen=True)
class MaskFile(Source):
    """`key` is the label or region that its name stands for. With 0, the file only tells its case's grid."""

    key: Key = 0

    @classmethod
    def standing_for(cls, key: Key, file: Source) -> Self:
        return cls(file.name, file.path, file.member, file.companions, file.scratch, key)

    def sha256(self) -> str:
        """The same bytes under another name are another structure, also to the cache."""
        return fingerprint(super().sha256(), self.key)


class _BadMaskError(BadFileError):
    """Names its file among the case's many."""

    name = ""

    def about(self, subject: str) -> Finding:
        return super().about(self.name)


@contextmanager
def naming(file: Source) -> Iterator[None]:
    try:
        yield
    except LimitError:
        raise
    except BadFileError as error:
        named = _BadMaskError(error.cause, error.detail, error.fix)
        named.name = file.name
        raise named from None


def _is_dicom(file: Source) -> bool:
    return not is_image(file.name) and holds_structures(file)


class Segmentation(LabelRuns):
    """Masks that do not overlap give the very runs of the same labels' label map. Others give `Overlapping`."""

    regions: dict[str, list[int]] = {}
    is_numbered: bool = True  # or the labels' values only put the references' names in order, and mean nothing
    # Only in a researcher's own run, since the masks must then bear the numbers out, and a refusal tells of them.
    tries_numbers: bool = False  # a DICOM file's numbers may stand for labels that have no names
    has_dicom_numbers: bool = False  # the labels are the numbers in the references' files, and no setting states them
    may_overlap: bool = True
    missing_structures: Literal["reject", "empty"] | None = None
    leaves_out_empty: bool = False  # as the references' folders do
    # The cases whose reference has no scan beside it, and whether its extent is a window of the true grid.
    open_grids: dict[str, bool] = {}

    @cached_property
    def _labels(self) -> dict[int, str]:
        labels = {label: name for label, name in (self.label_space or {}).items() if label}
        return labels | ({self.ignore_label: IGNORE} if self.ignore_label else {})

    @cached_property
    def _needed(self) -> list[int]:
        return sorted({label for labels in self.regions.values() for label in labels})

    @cached_property
    def _by_name(self) -> dict[str, Key]:
        """A label before a region of its name."""
        keys: dict[str, Key] = {region: region for region in self.regions}
        keys |= {name: label for label, name in self._labels.items()}
        return {name: key for name, key in keys.items() if not name.isdecimal()}

    @cached_property
    def _by_plain_name(self) -> dict[str, Key]:
        """Without the names that differ in letter case or separators only, each of which must be exact."""
        uses = Counter(map(plain, self._by_name))
        label_uses = Counter(map(plain, self._labels.values()))
        keys = {plain(name): key for name, key in self._by_name.items() if uses[plain(name)] == 1}
        keys |= {plain(name): label for label, name in self._labels.items() if label_uses[plain(name)] == 1}
        return {name: key for name, key in keys.items() if not name.isdecimal()}

    def key_of(self, name: str) -> Key:
        """What a name stands for, or 0. One that is a number stands for that label."""
        if name in self._by_name:
            return self._by_name[name]
        for spelling in (plain(name), plain(without_ending(name))):
            if spelling in self._by_plain_name:
                return self._by_plain_name[spelling]
        if not name.isdecimal():
            return 0
        label = self.label_map.get(int(name), int(name))
        is_known = label in self._labels if self.is_numbered else self._is_unnamed(label)
        return label if is_known else 0

    def chosen(self, keys: Sequence[Key]) -> list[Key]:
        """A case's keys as labels, or as regions if any is only a region's. Refuses any that has two readings."""
        if regions := [key for key in keys if isinstance(key, str)]:
            as_region = {plain(region): region for region in self.regions}
            keys = [key and as_region.get(plain(self.name_of(key)), key) for key in keys]
            if labels := [self._labels[key] for key in self._needed if key in keys]:
                cause = "there are masks of regions and masks of their labels"
                raise BadFileError(cause, f"{excerpt(regions)}; {excerpt(labels)}", "Keep one sort.")
        if twice := [key for key, times in Counter(keys).items() if key and times > 1]:
            raise BadFileError("a structure is there twice", excerpt(map(self.name_of, twice)), "Keep one.")
        return list(keys)

    def name_of(self, key: Key) -> str:
        return key if isinstance(key, str) else self._labels[key]

    def lacking(self, keys: Collection[Key]) -> list[str]:
        needed: Sequence[Key] = list(self.regions) if any(isinstance(key, str) for key in keys) else self._needed
        return [self.name_of(key) for key in needed if key not in keys]

    def completeness(self, keys: Collection[Key], others: Sequence[str], leaves_out_empty: bool) -> list[Finding]:
        """Beside a structure that the task does not know, one that is missing may only be called otherwise."""
        notices = [Finding.general("structures that the task lacks went unscored", excerpt(others))] if others else []
        if not (lacking := self.lacking(keys)):
            return notices
        if self.missing_structures == "empty" or (self.missing_structures is None and leaves_out_empty and not others):
            return [Finding.general("structures are missing, and count as empty", excerpt(lacking)), *notices]
        detail = excerpt(lacking) + (f"; not in the task: {excerpt(others)}" if others else "")
        fix = (
            "Send each structure under the task's name for it, if need be as an empty mask. In eval_spec.yaml, "
            "`label_space` chooses the structures, and `missing_structures: empty` scores a missing one as empty."
        )
        raise BadFileError("structures are missing", detail, fix)

    def structures_in(self, found: StructureSet) -> list[Structure]:
        return self.without_background(found.names.keeping(self.key_of))

    def without_background(self, structures: Sequence[Structure]) -> list[Structure]:
        """Unless the task has a label of that name."""
        return [each for each in structures if self.key_of(each.name) or not is_background(each.name)]

    def keys_in(self, structures: Sequence[Structure]) -> list[Key]:
        """Of a DICOM file. Structures that have the very same name are parts of one."""
        keys = self._with_nameless(structures, [self._key_by_name(structure, structures) for structure in structures])
        wholes = list(dict.fromkeys(zip((name for name, _ in structures), keys, strict=True)))
        chosen = dict(zip(wholes, self.chosen([key for _, key in wholes]), strict=True))
        return [chosen[name, key] for (name, _), key in zip(structures, keys, strict=True)]

    def _is_unnamed(self, key: Key) -> bool:
        return isinstance(key, int) and self._labels.get(key) == str(key)

    def _key_by_name(self, structure: Structure, of_file: Sequence[Structure]) -> Key:
        """An exact name goes before another spelling."""
        key = self.key_of(structure.name) if structure.name else 0
        is_taken = key and any(name == self.name_of(key) for name, _ in of_file)
        return 0 if is_taken and structure.name != self.name_of(key) else key

    def _with_nameless(self, structures: Sequence[Structure], by_name: Sequence[Key]) -> list[Key]:
        """Adds the matches that no name can give."""
        scored = [label for label in self._labels if label != self.ignore_label]
        has_names = any(name for name, _ in structures)
        is_lone = len(scored) == len({name or number for name, number in structures}) == 1
        if is_lone and (self._is_unnamed(scored[0]) or not has_names):
            return [key or scored[0] for key in by_name]
        keys = list(by_name)
        are_labels = all(self.key_of(str(number)) for _, number in structures)
        passes_over_names = self.tries_numbers and are_labels and not any(by_name)
        for n, (name, number) in enumerate(structures):
            label = self.key_of(str(number))
            if (passes_over_names or not name) and (self._is_unnamed(label) or not has_names):
                keys[n] = label
        if has_names and not any(keys) and any(map(self._is_unnamed, self._needed)):
            found = excerpt(name or number for name, number in structures)
            cause = "the structures have names and the labels have none, so nothing says which is which"
            fix = f'{NEEDS_NAMES} Or call each structure by its label, as in "1".'
            raise BadFileError(cause, f"found {found}; the labels are {excerpt(scored)}", fix)
        return keys

    def _notices_of(self, structures: Sequence[Structure], keys: Sequence[Key]) -> list[Finding]:
        others = [name or str(number) for (name, number), key in zip(structures, keys, strict=True) if not key]
        by_number = self._matched_without_names(structures, keys)
        unconfirmed = [f"{name or number} as {self.name_of(key)}" for (name, number), key in by_number.items()]
        # A writer that leaves a structure out often numbers the rest from 1.
        notices = self.completeness(keys, others, leaves_out_empty=not unconfirmed)
        if unconfirmed:
            notices.append(Finding.general("structures were matched without their names", excerpt(unconfirmed)))
        return notices

    def _matched_without_names(self, structures: Sequence[Structure], keys: Sequence[Key]) -> dict[Structure, Key]:
        return {
            structure: key
            for structure, key in zip(structures, keys, strict=True)
            if key and not self._key_by_name(structure, structures)
        }

    def matched_by_number(self, files: Files, expected: Expected) -> dict[Key, str]:
        """The labels whose match the masks must bear out, each with any name that this prediction gives it."""
        if not self.tries_numbers or len(self._needed) < 2 or isinstance(files[0], MaskFile):
            return {}
        if not _is_dicom(files[0]):
            return dict.fromkeys(self._needed, "") if self.has_dicom_numbers else {}
        structures = self.structures_in(read_structures(files[0], expected.limits))
        by_number = self._matched_without_names(structures, self.keys_in(structures))
        return {key: structure.name for structure, key in by_number.items()}

    def expected_with(self, files: Files, expected: Expected) -> Expected:
        if expected.case not in self.open_grids:
            return expected
        assert expected.grid
        return replace(expected, grid=replace(expected.grid, grid=self._whole_grid(files[0], expected)))

    def _whole_grid(self, file: Source, expected: Expected) -> Grid:
        """The prediction's image or, between two DICOM files, the least of a SEG's lattice that holds both."""
        stated = self.grid(expected).grid
        extents = [] if stated == NO_EXTENT else [stated]
        windows = extents if self.open_grids[expected.case] else []
        if not _is_dicom(file):
            image = ReferenceGrid.of(read_header(file, expected.limits)).grid
            if any(not (image.holds_centre_of(extent) or extent.holds_centre_of(image)) for extent in extents):
                raise BadFileError("image lies elsewhere than the reference's structures", f"found {image}", ON_GRID)
            return covering([image, *windows], expected.limits) if windows else image
        sent = read_structures(file, expected.limits)
        lattice = windows[0] if windows else sent.grid
        if lattice is None:
            raise BadFileError("neither this file nor its reference tells the grid of the scan", fix=NEEDS_SCAN)
        whole = covering([lattice, *extents, sent.extent or lattice], expected.limits)
        # A single slice would be scored as a 2D image.
        return whole.window(np.zeros(3), (*whole.shape[:2], max(whole.shape[2], 2)))

    @cached_property
    def _of_one_mask(self) -> LabelRuns:
        return LabelRuns(geometry=self.geometry, threshold=self.threshold)

    def inspect(self, files: Files, expected: Expected) -> None:
        expected = self.expected_with(files, expected)
        if isinstance(files[0], MaskFile):
            for file in files:
                with naming(file):
                    self._of_one_mask.inspect((file,), expected)
        elif _is_dicom(files[0]):
            found = read_structures(files[0], expected.limits)
            found.check(self.grid(expected))
            structures = self.structures_in(found)
            self._notices_of(structures, self.keys_in(structures))
        else:
            super().inspect(files, expected)
            self._require_numbers()

    def read(self, files: Files, expected: Expected) -> Read[Runs]:
        expected = self.expected_with(files, expected)
        notices: list[Finding] = []
        if isinstance(files[0], MaskFile):
            masks = self._from_files(files, expected, notices)
        elif _is_dicom(files[0]):
            masks = self._from_dicom(files[0], expected, notices)
        else:
            return self._from_label_map(files, expected)
        labels = merged(self.empty(expected), masks, self.ignore_label)
        if isinstance(labels, Overlapping) and not self.may_overlap:
            cause = "the challenge's metrics need one label for each voxel, and these masks overlap or are of regions"
            with naming(files[0]):
                raise BadFileError(cause, fix="Send a label map.")
        return Read(labels, list(dict.fromkeys(notices)))

    def _from_label_map(self, files: Files, expected: Expected) -> Read[Runs]:
        self._require_numbers()
        try:
            labels, about_file = super().read(files, expected)
        except BadFileError as error:
            if self.is_numbered or "labels outside the task" not in error.cause:
                raise
            raise BadFileError(error.cause, error.detail, NEEDS_NAMES) from None  # they are just not the ROIs' numbers
        return Read(labels, [*about_file, *self._assumed_names()])

    def _assumed_names(self) -> list[Finding]:
        if self.is_numbered:
            return []
        pairs = (f"{label} as {name}" for label, name in self._labels.items())
        return [Finding.general("the label map was matched to the structures by number", excerpt(pairs))]

    def _require_numbers(self) -> None:
        if not (self.is_numbered or self.has_dicom_numbers):
            fix = f"{NEEDS_NAMES} Or send a mask for each structure."
            raise BadFileError("the file is a label map, and nothing says which value is which structure", fix=fix)

    def _from_files(self, files: Files, expected: Expected, notices: list[Finding]) -> Iterator[tuple[Key, Runs]]:
        for file in files:
            assert isinstance(file, MaskFile)
            if not file.key:
                continue
            with naming(file):
                mask, about_file = self._of_one_mask.read((file,), expected)
                inside = mask.values != 0
                if not np.all(mask.values[inside] == mask.values.max()):
                    detail = f"found {excerpt(np.unique(mask.values)[:100].tolist())}"
                    fix = "Write 0 and one other value. If it is a label map, name it after its case."
                    raise BadFileError("a structure's mask has several values", detail, fix)
            notices += about_file
            yield file.key, replace(mask, values=inside)

    def _from_dicom(self, file: Source, expected: Expected, notices: list[Finding]) -> Iterator[tuple[Key, Runs]]:
        found = read_structures(file, expected.limits)
        found.check(self.grid(expected))
        structures = self.structures_in(found)
        keys = self.keys_in(structures)
        notices += self._notices_of(structures, keys)
        for structure, key in zip(structures, keys, strict=True):
            if key:
                yield key, Runs.from_array(found.mask(structure, self.grid(expected)).T)

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        label_map, *on_grid = super().instructions(grids)
        names = ", ".join(map(self.name_of, self._needed))
        masks = "a folder `<case>/` with a binary mask `<structure>` for each structure"
        if not self.is_numbered:
            return [f"Each case is {masks}: {names}. A DICOM SEG or RTSTRUCT file with those names will do.", *on_grid]
        return [label_map, *on_grid, f"A case may instead be {masks}, or a DICOM SEG or RTSTRUCT file."]
