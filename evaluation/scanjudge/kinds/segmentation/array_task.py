"""What `array_file` and `instance_types` change in a task: its inputs, and which metrics each region has."""

import shutil
from dataclasses import replace
from pathlib import Path

from scanjudge.contract.definition import Definition
from scanjudge.contract.places import PerCase
from scanjudge.contract.readers.label_maps import LabelRuns
from scanjudge.contract.task import PREDICTION, Input, Inputs, Task
from scanjudge.core.errors import ChallengeError
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.kinds.segmentation.arrays import ArrayLabels, OneArray
from scanjudge.kinds.segmentation.spec import FOREGROUND, SegmentationSpec
from scanjudge.kinds.segmentation.type_metrics import TYPE_METRICS


def array_inputs(declared: Inputs, spec: SegmentationSpec, folder: TaskFolder) -> Inputs:
    """`declared` are the inputs that the task would have with a plain image for each case."""
    if not (spec.array_file or spec.instance_types):
        return declared
    if fault := _contradiction(spec, folder):
        raise ChallengeError(f"Task {folder.id}: {fault}.")
    ndim, is_typed = int(str(folder.info.mode)[0]), bool(spec.instance_types)
    place = OneArray.of(folder, spec.array_file, ndim, is_typed) if spec.array_file else PerCase()
    sides = {}
    for role in ("reference", PREDICTION):
        fields = {name: getattr(declared[role].reader, name) for name in LabelRuns.model_fields}
        sides[role] = Input(ArrayLabels(types=spec.instance_types, **fields), place)
    return {**declared, **sides}


def _contradiction(spec: SegmentationSpec, folder: TaskFolder) -> str | None:
    if not folder.info.mode:
        return "array_file needs a mode in task.yaml, which says whether a case is 2D or 3D"
    if not spec.regions():
        return "array_file needs a label_space"
    if spec.probabilities or folder.has_raters or folder.structures:
        return "array_file and instance_types cannot be used with probabilities, raters or named structures"
    return None


def with_types(task: Task[SegmentationSpec, None], definition: Definition) -> Task[SegmentationSpec, None]:
    """The types have the metrics by class and the foreground all others, unless `per_region` lists a region's."""
    if not task.spec.instance_types:
        return task
    regions, by_class = list(task.spec.regions()), [metric.name for metric in TYPE_METRICS]
    stated = definition.region_metrics(regions)
    part_metrics = {}
    for region in regions:
        names = [metric.name for metric in task.selection.metrics_of(region)]
        fitting = [name for name in names if (name in by_class) != (region == FOREGROUND)]
        part_metrics[region] = names if region in stated else fitting
    selection = replace(task.selection, part_metrics=part_metrics)
    return replace(task, selection=selection, keys=selection.keys(regions))


def write_array(task: Task[SegmentationSpec, None], target: Path) -> None:
    """The references, as a perfect submission."""
    assert isinstance(task.rules.place, OneArray)
    shutil.copyfile(task.folder.data / task.rules.place.name, target / "predictions.npy")
