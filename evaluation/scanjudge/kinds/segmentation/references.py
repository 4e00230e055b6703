"""References that name their structures: the labels that those names make, each case's files, and its grid."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from scanjudge.contract.definition import Definition
from scanjudge.contract.places import PerCase
from scanjudge.contract.rules import Files
from scanjudge.contract.task import PREDICTION, AnyTask, Case, Input, Inputs
from scanjudge.core.errors import ChallengeError, Finding, GroundTruthError, blame_ground_truth, excerpt
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import PACK
from scanjudge.ground_truth.scans import scan_header
from scanjudge.ground_truth.structures import BESIDE_EACH_OTHER, is_background, plain
from scanjudge.ground_truth.task_files import IGNORE
from scanjudge.io.header import Header
from scanjudge.io.images import copy_image
from scanjudge.io.names import is_image, split_name, without_ending
from scanjudge.io.structures import Structure, read_structures
from scanjudge.kinds.segmentation.measure import case_maps, pairs
from scanjudge.kinds.segmentation.overlaps import Overlapping
from scanjudge.kinds.segmentation.spec import SegmentationSpec
from scanjudge.kinds.segmentation.structures import NEEDS_SCAN, NO_EXTENT, MaskFile, Segmentation


class NamedStructures(PerCase):
    """The place of such references. `reader` tells which of the names are the task's."""

    reader: Segmentation
    open_grids: dict[str, bool] = {}  # as the prediction's reader has them; filled while the headers are read

    @property
    def holds_images(self) -> bool:
        return False

    def find(self, folder: TaskFolder, cases: Sequence[str] | None) -> dict[str, Files]:
        assert folder.structures
        if folder.structures.in_dicom:
            return super().find(folder, cases)
        found: dict[str, Files] = {}
        for case, first in folder.references.items():
            named = folder.structures.files[case]
            with blame_ground_truth(case):
                keys = self.reader.chosen([self.reader.key_of(structure) for structure, _ in named])
            files = [folder.root.source(name) for _, name in named]
            masks = tuple(MaskFile.standing_for(key, file) for key, file in zip(keys, files, strict=True) if key)
            found[case] = masks or (MaskFile.standing_for(0, first),)
        return found

    def header(self, case: str, files: Files, folder: TaskFolder) -> Header:
        """A DICOM file's is that of its scan. Without one it is noted as open, and has what the file tells."""
        if isinstance(files[0], MaskFile):
            return super().header(case, files, folder)
        found = read_structures(files[0], folder.limits)
        header = scan_header(case, files[0], found, folder)
        if header is None:
            self.open_grids[case] = found.grid is not None
            header = Header(found.extent or NO_EXTENT, np.dtype(np.uint8))
        return replace(header, frame_of_reference=found.frame_of_reference)


@dataclass(frozen=True)
class Names:
    """The structures in each case's reference. A mask's file has no number, which is then 0."""

    by_case: Mapping[str, Sequence[Structure]]
    in_dicom: bool

    @classmethod
    def of(cls, folder: TaskFolder, stated: SegmentationSpec) -> Self:
        assert folder.structures
        if folder.structures.in_dicom:
            by_case = _in_dicom_files(folder, stated)
        else:
            files = folder.structures.files
            by_case = {case: [Structure(structure, 0) for structure, _ in files[case]] for case in folder.references}
        if folder.lone_prediction and is_image(folder.lone_prediction.name):  # a mask asks for its name's structure
            wanted = plain(without_ending(split_name(folder.lone_prediction.name)[0]))
            for case, structures in by_case.items():
                by_case[case] = [each for each in structures if plain(each.name) == wanted] or structures
        return cls(by_case, folder.structures.in_dicom)

    @cached_property
    def _named(self) -> list[Structure]:
        """Each with a name, which is its number if it has none. The background is no structure."""
        named = [(name or str(number), number) for structures in self.by_case.values() for name, number in structures]
        named = [(name, number) for name, number in named if not is_background(name) and name != "0"]
        return [Structure(name, int(name) if name.isdecimal() else number) for name, number in named]

    @cached_property
    def _alike(self) -> set[str]:
        """The plain names that some DICOM file spells in two ways, for two structures."""
        alike = set[str]()
        if not self.in_dicom:
            return alike
        for structures in self.by_case.values():
            uses = Counter(map(plain, {name for name, _ in structures}))
            alike.update(name for name, times in uses.items() if times > 1)
        return alike

    def _identity(self, name: str) -> str:
        return name if plain(name) in self._alike else plain(name)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """The first in the alphabet, so that the order of the cases plays no part."""
        return {self._identity(name): name for name in sorted((name for name, _ in self._named), reverse=True)}

    @cached_property
    def _numbers(self) -> dict[str, int] | None:
        """If each name has one number in all files, which no other has."""
        pairs = {(self._identity(name), number) for name, number in self._named}
        numbers = dict(pairs)
        return numbers if len(set(numbers.values()) - {0}) == len(numbers) == len(pairs) else None

    @property
    def are_numbered_alike(self) -> bool:
        return self._numbers is not None

    def settings(self, stated: SegmentationSpec) -> dict[str, object]:
        """For a task without `label_space`."""
        free = (label for label in itertools.count(1) if label != stated.ignore_label)
        in_order = sorted(self._spellings, key=lambda name: (name == IGNORE, name))
        scored = [name for name in in_order if name != IGNORE]
        is_lone = len(scored) == 1 and not scored[0].isdecimal()
        numbers = dict(zip(in_order, free, strict=False)) if is_lone or not self._numbers else self._numbers
        names = {numbers[name]: self._spellings[name] for name in scored}
        regions = {plain(region): labels for region, labels in stated.regions().items()}
        are_regions = any(regions.get(name, [number]) != [number] for name, number in numbers.items())
        are_numbered = is_lone or self.are_numbered_alike
        if regions and (are_regions or not are_numbered):  # then the structures can only be those regions
            names = {}
        names = {label: str(label) for labels in stated.regions().values() for label in labels} | names
        ignored = {"ignore_label": numbers[IGNORE]} if IGNORE in numbers and not stated.eval_regions else {}
        return {"label_space": {0: "background"} | dict(sorted(names.items())), **ignored}

    def lacking(self, reader: Segmentation) -> list[str]:
        """The task's structures that some reference lacks. Refuses one that all may have under another name."""
        lacking, others = Counter[str](), set[str]()
        for case, in_file in self.by_case.items():
            structures = reader.without_background(in_file)
            with blame_ground_truth(case):
                by_name = [reader.key_of(name) for name, _ in structures]
                keys = reader.keys_in(structures) if self.in_dicom else reader.chosen(by_name)
            lacking.update(reader.lacking(keys))
            others.update(name or str(number) for (name, number), key in zip(structures, keys, strict=True) if not key)
        if others and (in_none := [name for name, cases in lacking.items() if cases == len(self.by_case)]):
            raise ChallengeError(
                f"No reference has a structure called {excerpt(in_none)}; they have {excerpt(sorted(others))}. "
                "In eval_spec.yaml, give `label_space` the references' names for the labels that are scored."
            )
        return sorted(lacking)


def _in_dicom_files(folder: TaskFolder, stated: SegmentationSpec) -> dict[str, list[Structure]]:
    """A name that the settings or another reference have is not the patient's, whatever that one is called."""
    known = [
        *(stated.label_space or {}).values(),
        *stated.regions(),
        *(folder.dataset.structures if folder.dataset else ()),
    ]
    names = {}
    for case, file in folder.references.items():
        with blame_ground_truth(file.name):
            found = read_structures(file, folder.limits)
        names[case] = found.names
        known += [name for name, _ in found.structures]
    plain_names = set(map(plain, known))
    return {case: of_case.keeping(lambda name: plain(name) in plain_names) for case, of_case in names.items()}


def named_task(definition: Definition, spec: SegmentationSpec, declared: Inputs, names: Names) -> AnyTask:
    """`declared` are the inputs that the task would have with label maps as its references."""
    folder, prediction = definition.folder, declared[PREDICTION]
    assert folder.structures
    stated = definition.spec(SegmentationSpec)
    has_stated_labels = bool(stated.regions() or folder.dataset)
    fields = dict(prediction.reader)
    fields["is_numbered"] = bool(stated.label_space or folder.dataset) or _needs_no_names(spec)
    of_references = {
        "label_map": spec.label_map,
        "ignore_label": spec.ignore_label,
        "missing_structures": "empty",
        "threshold": None,
        "tries_numbers": False,
    }
    place = NamedStructures(reader=Segmentation.model_validate(fields | of_references))
    if fields["tries_numbers"] and folder.structures.in_dicom and not has_stated_labels:
        fields["has_dicom_numbers"] = names.are_numbered_alike
    lacking = names.lacking(place.reader)
    fields["leaves_out_empty"] = bool(lacking)
    if not has_stated_labels and list(spec.regions().values()) == [[1]]:  # its mask may be named after the case
        fields["label_map"] = {255: 1} | fields["label_map"]
    prediction = replace(prediction, reader=Segmentation.model_validate(fields))
    declared = {**declared, "reference": Input(place.reader, place), PREDICTION: prediction}
    task = definition.task(spec, declared, None, parts=list(spec.regions()))
    if place.open_grids:
        task = _with_open_grids(task, place.open_grids)
    is_guess = folder.structures.template == BESIDE_EACH_OTHER and not (folder.stated_layout or has_stated_labels)
    if folder.initialising and is_guess:
        fullest = max(task.references, key=lambda case: len(names.by_case[case]))
        _require_no_raters(task.case(fullest, (), folder.limits))
    notices = list(task.notices)
    if lacking:
        cause = "some references lack a structure, which counts as empty there"
        fix = "If it was only not outlined, list the metrics in `skip_empty_reference`."
        notices.append(Finding.general(cause, excerpt(lacking), fix))
    if others := folder.structures.others:
        notices.append(Finding.general("images that hold no labels were taken for scans", excerpt(others)))
    return replace(task, notices=notices)


def _needs_no_names(spec: SegmentationSpec) -> bool:
    """Whether a label map has one reading: there is one label, or the references call each by its value."""
    names = {label: name for label, name in (spec.label_space or {}).items() if label}
    return len(names) == 1 or all(name == str(label) for label, name in names.items())


def is_researchers_run(folder: TaskFolder, spec: SegmentationSpec) -> bool:
    """No participant sends the predictions, or reads the refusals."""
    is_challenge = folder.initialising or folder.allow_empty or (folder.data / PACK).is_dir() or spec.hide_cases
    return not (is_challenge or folder.on_platform or spec.on_missing == "worst")


def _with_open_grids(task: AnyTask, open_grids: dict[str, bool]) -> AnyTask:
    """Only for a researcher's own run: a grid that the prediction chooses bears on its scores, and on the digest."""
    if not is_researchers_run(task.folder, task.spec):
        cause = "a DICOM reference states no whole grid, and no scan lies beside it"
        raise GroundTruthError(Finding(excerpt(open_grids), cause, fix=NEEDS_SCAN))
    reader = task.rules.reader.model_copy(update={"open_grids": open_grids})
    cause = "no scan lies beside a DICOM reference, so its grid is taken from the prediction"
    return replace(
        task,
        inputs={**task.inputs, PREDICTION: replace(task.inputs[PREDICTION], reader=reader)},
        rules=task.rules.model_copy(update={"reader": reader}),
        notices=[*task.notices, Finding.general(cause, fix=NEEDS_SCAN)],
    )


def write_perfect(task: AnyTask, target: Path) -> None:
    """A label map is copied. Any other reference becomes a mask for each region, and so has every structure."""
    import nibabel as nib

    for name, files in task.references.items():
        if not task.folder.structures:
            copy_image(files["reference"][0], target, name)
            continue
        case = task.case(name, (), task.folder.limits)
        (target / name).mkdir()
        for region, pair in pairs(case_maps(case, task.spec), task.spec):
            mask = pair.reference.reshape(case.grid.shape[: case.grid.ndim]).astype(np.uint8)
            stem = re.sub(r"[/\\]", "_", region)
            if case.grid.known == "shape":
                import tifffile

                tifffile.imwrite(target / name / f"{stem}.tif", mask.T, photometric="minisblack")
            else:
                nib.Nifti1Image(mask, case.grid.affine).to_filename(target / name / f"{stem}.nii.gz")


def _require_no_raters(case: Case) -> None:
    """`init` fixes a challenge's rules, and masks that mostly coincide may be several people's of one structure."""
    masks = case["reference"]
    if isinstance(masks, Overlapping):
        sizes = np.array([len(mixture) for mixture in masks.mixtures])[masks.values]
        if 3 * masks.count(sizes == len(case.files["reference"])) > masks.count(sizes > 0):
            first = split_name(case.files["reference"][0].name)[0]
            raise ChallengeError(
                "The masks in a case's folder mostly coincide, so they could be structures, or several raters' masks. "
                f"Give --layout '{BESIDE_EACH_OTHER}' to score each, or name one, as in --layout '{{case}}/{first}'."
            )
