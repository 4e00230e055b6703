"""What several raters and probability maps change in a task: its inputs, its keys, and its perfect submission."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from scanjudge.contract.task import PREDICTION, AnyTask, Input
from scanjudge.core.errors import ChallengeError, Finding, excerpt
from scanjudge.core.types import Array
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.grid import Grid
from scanjudge.kinds.segmentation.measure import case_maps
from scanjudge.kinds.segmentation.probabilities import OneMap, PerLabel, ProbabilityMaps
from scanjudge.kinds.segmentation.rater_metrics import OF_PROBABILITIES, ece, rater_dice
from scanjudge.kinds.segmentation.raters import EachRater, RatersMaps
from scanjudge.kinds.segmentation.ratings import ratings_of
from scanjudge.kinds.segmentation.spec import SegmentationSpec, has_instance_maps
from scanjudge.results.cases import WHOLE

_NAME_RATERS = "give --layout, or `layout` in task.yaml, a template such as '{case}/annotation_{rater}'"


def rated_inputs(declared: dict[str, Input], spec: SegmentationSpec, folder: TaskFolder) -> dict[str, Input]:
    """`declared` are those of the task with one reference and one label map."""
    if fault := _contradiction(spec, folder):
        raise ChallengeError(f"Task {folder.id}: {fault}.")
    inputs = dict(declared)
    if folder.has_raters:
        inputs["reference"] = Input(RatersMaps.model_validate(dict(declared["reference"].reader)), EachRater())
    if spec.probabilities:
        fields = declared[PREDICTION].reader.model_dump(include={"geometry", "label_space", "label_map"})
        reader = ProbabilityMaps(**fields, has_label_map=spec.probabilities == "with_labels")
        has_one_file = not reader.has_label_map and len(reader.names) == 1
        inputs[PREDICTION] = Input(reader, OneMap() if has_one_file else PerLabel())
    return inputs


def _contradiction(spec: SegmentationSpec, folder: TaskFolder) -> str | None:
    if "consensus" in folder.files.stated_spec and not folder.has_raters:
        return f"consensus needs several raters, so {_NAME_RATERS}"
    if not (folder.has_raters or spec.probabilities):
        return None
    if has_instance_maps(folder) or folder.structures:
        return "several raters and probabilities need label maps as references, not instance maps or named structures"
    if spec.probabilities and spec.threshold:
        return "with `probabilities` the maps are scored as they are, so remove `threshold`"
    return None


def with_ratings(task: AnyTask) -> AnyTask:
    """Refuses a metric that lacks its input. ECE is of all labels at once, and so has no key for a region."""
    names = [metric.name for metric in task.metrics]
    if not task.spec.probabilities and (needy := [metric.name for metric in OF_PROBABILITIES if metric.name in names]):
        raise ChallengeError(
            f"Task {task.folder.id}: {needy[0]} needs probability maps. In eval_spec.yaml, set `probabilities` to "
            "`with_labels` if a label map comes with them, or else to `alone`."
        )
    if rater_dice.name in names and not task.folder.has_raters:
        raise ChallengeError(f"Task {task.folder.id}: {rater_dice.name} needs several raters, so {_NAME_RATERS}.")
    if ece.name in (*names, *task.spec.metrics):
        task = _with_whole_case(task)
    if not task.folder.has_raters:
        return task
    raters = {case: len(files["reference"]) for case, files in task.references.items()}
    most = max([2, *raters.values()])
    fewer = [case for case in raters if raters[case] < most]
    notice = Finding(excerpt(fewer), f"a case has fewer than {most} raters, and is scored against those that it has")
    return replace(task, notices=[*task.notices, notice]) if fewer else task


def _with_whole_case(task: AnyTask) -> AnyTask:
    regions = list(task.spec.regions())
    has_own_settings = any(
        task.selection.settings_of(ece, region) != task.selection.settings_of(ece, WHOLE) for region in regions
    )
    if has_own_settings or ece.name not in task.spec.metrics:
        raise ChallengeError(f"Task {task.folder.id}: ece is of all labels at once, so take it out of per_region.")
    by_part = {region: [m.name for m in task.selection.metrics_of(region) if m.name != ece.name] for region in regions}
    selection = replace(task.selection, part_metrics=by_part | {WHOLE: [ece.name]})
    return replace(task, selection=selection, keys=selection.keys(regions))


def write_consensus(task: AnyTask, target: Path) -> None:
    """The labels' consensus as the label map, and the share of the raters as each label's probability."""
    reader = task.rules.reader
    for name in task.references:
        case = task.case(name, (), task.folder.limits)
        ratings = ratings_of(case, case_maps(case, task.spec), task.spec)
        labels = np.zeros_like(ratings.votes([]), np.int32)
        for label in filter(None, task.spec.label_space):
            votes = ratings.votes([label])
            labels[votes >= ratings.votes_inside.start] = label
            if isinstance(reader, ProbabilityMaps):
                stem = f"{name}/{reader.stem_of(label)}" if isinstance(task.rules.place, PerLabel) else name
                _write(ratings.on_grid(votes / np.float32(ratings.count)), case.grid, target / stem)
        if task.spec.probabilities != "alone":
            stem = f"{name}/segmentation" if task.spec.probabilities else name
            _write(ratings.on_grid(labels), case.grid, target / stem)


def _write(values_kji: Array, grid: Grid, stem: Path) -> None:
    import nibabel as nib
    import tifffile

    stem.parent.mkdir(exist_ok=True)
    values_ijk = values_kji.T.reshape(grid.shape[: grid.ndim])
    if grid.known == "shape":
        tifffile.imwrite(f"{stem}.tif", values_ijk.T, photometric="minisblack")
    else:
        nib.Nifti1Image(values_ijk, grid.affine).to_filename(f"{stem}.nii.gz")
