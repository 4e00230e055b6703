"""The labels of a task whose settings leave them open: from dataset.json, or else from the references."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from scanjudge.contract.definition import Definition
from scanjudge.contract.readers.label_maps import LabelRuns
from scanjudge.core.errors import BadFileError, ChallengeError, blame_ground_truth
from scanjudge.core.types import Array
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.structures import plain
from scanjudge.ground_truth.task_files import IGNORE, Dataset
from scanjudge.io.names import without_ending
from scanjudge.io.structures import holds_structures, read_structures
from scanjudge.kinds.segmentation.references import Names
from scanjudge.kinds.segmentation.spec import FOREGROUND, SegmentationSpec, has_instance_maps
from scanjudge.metrics.geometry.runs import Runs

_WHITES = (1, 255, 65535)  # what a binary mask holds in 1, 8 and 16 bits
_MOST_INFERRED_LABELS = 1000
_MOST_PREDICTED_LABELS = 200
_MOST_ALIKE_CLASSES = 32  # teeth


def completed_spec(definition: Definition, names: Names | None = None) -> SegmentationSpec:
    """The settings, with what they leave to the ground truth: labels, regions, and regions of interest."""
    folder, spec = definition.folder, definition.spec(SegmentationSpec)
    if spec.instance_types and not has_instance_maps(folder):
        raise ChallengeError(f"Task {folder.id} has instance_types, so its mode must be 2d_instance or 3d_instance.")
    if has_instance_maps(folder):
        if len(spec.regions()) > 1 and not spec.instance_types:
            raise ChallengeError(
                f"Task {folder.id} scores instance maps, which have one region; its settings name several."
            )
        defaults: dict[str, object] = {} if spec.regions() else {"eval_regions": {FOREGROUND: [1]}}
        if folder.dataset:
            defaults["ignore_label"] = _declared_ignore_label(folder.dataset, spec)
    elif folder.dataset:
        defaults = _declared_settings(folder.dataset, spec)
    elif names:
        defaults = names.settings(spec) if spec.label_space is None else {}
    else:
        defaults = _inferred_settings(folder, spec) if spec.label_space is None else {}
    spec = definition.spec(SegmentationSpec, **defaults)
    return spec.model_copy(update={"roi": True}) if spec.roi is None and folder.has_rois else spec


def _declared_ignore_label(dataset: Dataset, stated: SegmentationSpec) -> int | None:
    """dataset.json's, unless the task files state another, or give its value a meaning of their own."""
    if "ignore_label" in stated.model_fields_set or dataset.ignore_label is None:
        return stated.ignore_label
    label = dataset.ignore_label
    name = (stated.label_space or {}).get(label, IGNORE)
    in_regions = any(label in labels for labels in (stated.eval_regions or {}).values())
    if in_regions or label in stated.label_map or name.lower() not in (IGNORE, str(label)):
        return None
    if label in (stated.label_space or {}):
        raise ChallengeError(
            f"dataset.json says to ignore label {label}, but label_space lists it. Take it out of label_space or, "
            "to score it, set `ignore_label: null`."
        )
    return label


def _declared_settings(dataset: Dataset, stated: SegmentationSpec) -> dict[str, object]:
    """Defaults for the settings that dataset.json bears on, made to agree with those that are `stated`."""
    ignored = _declared_ignore_label(dataset, stated)
    declared = dict(dataset.structures)
    if dataset.ignore_label:
        declared[IGNORE] = [dataset.ignore_label]
    structures = {}
    for name, values in declared.items():
        labels = {stated.label_map.get(value, value) for value in values} - {0, ignored or 0}
        is_renamed = all(value in stated.label_map for value in values)
        is_merged = is_renamed and sorted(labels) in dataset.structures.values() and labels.isdisjoint(stated.label_map)
        if labels and not is_merged:
            structures[name] = sorted(labels)
    names = {labels[0]: name for name, labels in structures.items() if len(labels) == 1}
    in_use = {label for labels in (*structures.values(), *stated.regions().values()) for label in labels}
    settings: dict[str, object] = {
        "ignore_label": ignored,
        "label_space": {0: "background"} | {label: names.get(label, str(label)) for label in sorted(in_use)},
    }
    has_regions = len(names) < len(structures)
    if has_regions and (stated.label_space is None or in_use <= stated.label_space.keys()):
        settings["eval_regions"] = structures
    return settings


def _inferred_settings(folder: TaskFolder, stated: SegmentationSpec) -> dict[str, object]:
    in_regions = {label for labels in stated.regions().values() for label in labels}
    in_files = _labels_present(folder, stated) | _labels_predicted(folder, stated)
    labels = (in_files | in_regions) - {0, stated.ignore_label or 0}
    whites = [value for value in _WHITES if value in labels and value - 1 not in labels]
    if len(whites) > 1 and not in_regions.issuperset(whites):
        low, high = whites[0], whites[-1]
        files = "two files" if folder.lone_prediction else "references"
        raise ChallengeError(
            f"The {files} of task {folder.id} hold both {low} and {high}. In eval_spec.yaml, set "
            f"`label_map: {{{high}: {low}}}` if they mean the same, `ignore_label: {high}` if that marks what is not "
            "scored, or `label_space` if they are classes."
        )
    name = _asked_structure(folder) if len(labels) == 1 else ""
    return {"label_space": {0: "background"} | {label: name or str(label) for label in sorted(labels)}}


def _asked_structure(folder: TaskFolder) -> str:
    """Of a pair's DICOM prediction, the structure after which the reference's file is named."""
    if folder.lone_prediction is None or not holds_structures(folder.lone_prediction):
        return ""
    asked = {plain(without_ending(case)) for case in folder.references}
    try:
        structures = read_structures(folder.lone_prediction, folder.limits).structures
    except BadFileError:
        return ""
    return next((name for name, _ in structures if plain(name) in asked), "")


@dataclass(frozen=True)
class _Census:
    """One reference's labels other than 0, in order, with the voxels and the runs of each."""

    labels: Array
    voxels: Array
    runs: Array

    @classmethod
    def of(cls, label_map: Runs) -> Self:
        edges, values = label_map.encoded()
        labels, which, runs = np.unique(values, return_inverse=True, return_counts=True)
        voxels, kept = np.bincount(which, np.diff(edges)), labels != 0
        return cls(labels[kept], voxels[kept], runs[kept])

    def has_stray_greys(self) -> bool:
        """JPEG and smooth resizing leave many values, most of them in single pixels, around a few true greys."""
        scattered = self.voxels < 2 * self.runs
        return bool(scattered.sum() >= 8 and scattered.mean() > 0.6 and self.labels[-1] >= 100 and not scattered.all())

    def has_many_alike(self) -> bool:
        """Organs differ in size a thousandfold, and cells do not."""
        if self.labels.size <= _MOST_ALIKE_CLASSES:
            return False
        small, large = np.percentile(self.voxels, [10, 90])
        return bool(large < 20 * small)


def _number_objects(references: Sequence[_Census]) -> bool:
    """Whether the values look like the ids of objects. Classes are the same from case to case, and ids are not."""
    label_sets = {tuple(census.labels.tolist()) for census in references}
    if len(label_sets) == 1 and len(references) > 2:
        return False
    counted_from_one = all(labels == tuple(range(1, len(labels) + 1)) for labels in label_sets)
    count_varies = len(label_sets) >= 4 and max(map(len, label_sets)) >= 8
    return (counted_from_one and count_varies) or any(census.has_many_alike() for census in references)


def _labels_present(folder: TaskFolder, spec: SegmentationSpec) -> set[int]:
    """The classes of a task whose settings name none. Refuses values that are unlikely to be classes."""
    labels, counted = set[int](), []
    for file in (file for files in folder.raters.values() for file in files):
        with blame_ground_truth(file.name):
            counted.append(_Census.of(LabelRuns(label_map=spec.label_map).runs(file, None, folder.limits).value))
            labels.update(counted[-1].labels.tolist())
            if len(labels) > _MOST_INFERRED_LABELS:
                raise BadFileError("it has too many values for a label map; for instance maps, set the task's mode")
            if counted[-1].has_stray_greys():
                cause = "it has many stray grey values, as JPEG or smooth resizing leaves; threshold the masks"
                raise BadFileError(cause, fix="Or list the true labels as label_space, and the rest in label_map.")
    if not (folder.info.mode or spec.eval_regions) and _number_objects(counted):
        raise ChallengeError(
            "The references' values look like the ids of objects, which cannot be scored as classes. In task.yaml, or "
            "with `scanjudge init DIR --mode MODE`, set the mode to 2d_instance or 3d_instance. If they are classes, "
            "set it to 2d or 3d_volumetric."
        )
    return labels


def _labels_predicted(folder: TaskFolder, spec: SegmentationSpec) -> set[int]:
    """One reference need not hold every class. What is no label map adds none, and is refused when it is scored."""
    if folder.lone_prediction is None or spec.threshold or spec.probabilities:
        return set()
    try:
        census = _Census.of(LabelRuns(label_map=spec.label_map).runs(folder.lone_prediction, None, folder.limits).value)
    except BadFileError:
        return set()
    is_label_map = census.labels.size <= _MOST_PREDICTED_LABELS and not census.has_stray_greys()
    return set(census.labels.tolist()) if is_label_map else set()
