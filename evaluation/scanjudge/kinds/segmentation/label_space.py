"""The labels of a task whose settings leave them open: from dataset.json, or else from the references."""

from __future__ import annotations

from scanjudge.core.errors import ChallengeError
from scanjudge.ground_truth.dataset import IGNORE, Dataset
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.kinds.segmentation.references import labels_present
from scanjudge.kinds.segmentation.spec import SegmentationSpec

_WHITES = (1, 255, 65535)  # what a binary mask holds in 1, 8 and 16 bits


def declared_ignore_label(dataset: Dataset, stated: SegmentationSpec) -> int | None:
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


def declared_settings(dataset: Dataset, stated: SegmentationSpec) -> dict[str, object]:
    """Defaults for the settings that dataset.json bears on, made to agree with those that are `stated`."""
    ignored = declared_ignore_label(dataset, stated)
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


def inferred_settings(folder: TaskFolder, stated: SegmentationSpec) -> dict[str, object]:
    in_regions = {label for labels in stated.regions().values() for label in labels}
    in_references = labels_present(folder.references, stated, folder.info.mode, folder.limits)
    labels = (in_references | in_regions) - {0, stated.ignore_label or 0}
    whites = [value for value in _WHITES if value in labels and value - 1 not in labels]
    if len(whites) > 1 and not in_regions.issuperset(whites):
        low, high = whites[0], whites[-1]
        raise ChallengeError(
            f"The references of task {folder.id} hold both {low} and {high}. In eval_spec.yaml, set "
            f"`label_map: {{{high}: {low}}}` if they mean the same, `ignore_label: {high}` if that marks what is not "
            "scored, or `label_space` if they are classes."
        )
    return {"label_space": {0: "background"} | {label: str(label) for label in sorted(labels)}}
