"""Makes a segmentation task from its files, and refuses settings that contradict each other or the references."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from scanjudge.contract.definition import Definition
from scanjudge.contract.metric import PER_REGION, Metric
from scanjudge.contract.places import PerCase
from scanjudge.contract.readers.label_maps import LabelRuns, check_segment_names
from scanjudge.contract.task import PREDICTION, Input, Task
from scanjudge.core.errors import BadFileError, ChallengeError, Finding, GroundTruthError, blame_ground_truth, excerpt
from scanjudge.core.limits import Limits
from scanjudge.core.schema import changed_paths, did_you_mean, plain_keys, respelt
from scanjudge.core.types import spanned_axes
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.places import require_distinct_cases
from scanjudge.ground_truth.structures import holds_labels, is_label_image
from scanjudge.ground_truth.task_files import is_shipped
from scanjudge.io.grid import RELATIVE_TOLERANCE, Grid, size_text
from scanjudge.io.images import read_header
from scanjudge.io.names import is_picture, split_name
from scanjudge.io.source import Source
from scanjudge.kinds.segmentation.array_task import array_inputs, with_types
from scanjudge.kinds.segmentation.arrays import ArrayLabels
from scanjudge.kinds.segmentation.label_space import completed_spec
from scanjudge.kinds.segmentation.rated_task import rated_inputs, with_ratings
from scanjudge.kinds.segmentation.references import Names, is_researchers_run, named_task
from scanjudge.kinds.segmentation.spec import MODES, SegmentationSpec, SurfaceSettings, has_instance_maps
from scanjudge.kinds.segmentation.structures import Segmentation
from scanjudge.kinds.segmentation.submitted import PerStructure

SegmentationTask = Task[SegmentationSpec, None]
DISTANCE_UNITS = ("mm", "pixels")
VOLUME_UNITS = ("mL", "1000 pixels")
_ANY_SIZE = Limits(max_voxels=1 << 62)  # for a second look at a header that has passed


class UnsupportedModeError(ChallengeError, NotImplementedError):
    """A bundle whose mode cannot be scored."""


def require_scorable(folder: TaskFolder) -> None:
    if (mode := folder.info.mode) not in (None, *MODES):
        raise UnsupportedModeError(
            f"Task {folder.id} has the mode {mode}, which cannot be scored here; these can: {excerpt(MODES)}."
        )


def recognises(folder: TaskFolder) -> bool:
    if {"eval_regions", "label_space", "instance_types", "array_file"} & set(folder.raw_spec) or folder.structures:
        return True
    if not folder.references:
        return False
    require_distinct_cases(folder)
    _require_no_preview(folder)
    first = next(iter(folder.references.values()))
    with blame_ground_truth(first.name):
        return holds_labels(first, folder.limits)


def _require_no_preview(folder: TaskFolder) -> None:
    """A picture among volumes of labels is a case only if it holds labels too."""
    volumes = [file for file in folder.references.values() if not is_picture(file.name)]
    pictures = [file for file in folder.references.values() if is_picture(file.name)] if volumes else []
    previews = [file.name for file in pictures if not is_label_image(file, folder.limits)]
    if previews and is_label_image(volumes[0], folder.limits):
        cause = "a picture among the label maps cannot be read as one; if it is a preview, move it into images/"
        raise GroundTruthError(Finding(excerpt(previews), cause))


def load(definition: Definition) -> SegmentationTask:
    if not definition.inferred:
        definition = replace(definition, folder=definition.folder.taking_structures())
    folder = definition.folder
    require_scorable(folder)
    require_distinct_cases(folder)
    _require_no_preview(folder)
    names = Names.of(folder, definition.spec(SegmentationSpec)) if folder.structures else None
    spec = completed_spec(definition, names)
    if not spec.regions() and folder.references:
        fix = "Both files are empty." if folder.lone_prediction else "Run `scanjudge init DIR` and set label_space."
        raise ChallengeError(f"Task {folder.id} has no label to score. {fix}")
    label_space = None if has_instance_maps(folder) else {0: "background"} | (spec.label_space or {})
    may_overlap = not any(is_shipped(plugin.name) for plugin in definition.plugins)  # those read whole label maps
    declared = inputs(spec, label_space, may_overlap=may_overlap, tries_numbers=is_researchers_run(folder, spec))
    declared = rated_inputs(declared, spec, folder)
    if names:
        task = named_task(definition, spec, declared, names)
    else:
        task = definition.task(spec, array_inputs(declared, spec, folder), None, parts=list(spec.regions()))
        task = with_types(task, definition)
    as_stated = definition.replaced_metrics is None  # or settings may be left over from other metrics
    grids = {case: _scored_grid(_reference_file(task, case), grid, task) for case, grid in task.rules.grids.items()}
    return on_grids(with_ratings(task), grids, as_stated)


def on_grids(task: SegmentationTask, grids: dict[str, Grid], as_stated: bool = True) -> SegmentationTask:
    """With the notices and units that follow from its cases' grids, which need not come from files."""
    if fault := _contradiction(task, as_stated):
        raise ChallengeError(f"Task {task.folder.id}: {fault}.")
    task = replace(task, rules=task.rules.model_copy(update={"cases": grids}))
    in_voxels = task.selection.stored()["distance_unit"] == "voxels"
    notices = [*task.notices, *_grid_notices(task, in_voxels), *(_idle_settings(task) if as_stated else ())]
    return _with_true_units(replace(task, notices=notices), in_voxels)


def inputs(spec: SegmentationSpec, label_space: dict[int, str] | None, **public: object) -> dict[str, Input]:
    """`public` are further fields of the prediction's reader. Instance maps have no `label_space`."""
    reference = LabelRuns(
        geometry=spec.geometry, label_space=label_space, label_map=spec.label_map, ignore_label=spec.ignore_label
    )
    roi = {"roi": Input(LabelRuns(geometry=spec.geometry), PerCase("roi/{case}"))} if spec.roi else {}
    reader = prediction_reader(spec, label_space)
    if label_space is None:
        return {"reference": Input(reference), **roi, PREDICTION: Input(reader)}
    fields = dict(reader) | {"regions": spec.regions(), "missing_structures": spec.missing_structures}
    prediction = Input(Segmentation.model_validate(fields | public), PerStructure())
    return {"reference": Input(reference), **roi, PREDICTION: prediction}


def prediction_reader(spec: SegmentationSpec, label_space: dict[int, str] | None) -> LabelRuns:
    """The ignore label is background wherever it is predicted, so no refusal tells where a reference has it."""
    label_map = spec.label_map
    if spec.ignore_label and label_space is not None:
        label_map = {old: 0 if new == spec.ignore_label else new for old, new in label_map.items()}
        label_map[spec.ignore_label] = 0
    return LabelRuns(geometry=spec.geometry, label_space=label_space, label_map=label_map, threshold=spec.threshold)


def _reference_file(task: SegmentationTask, case: str) -> Source:
    return task.references[case]["reference"][0] if task.spec.array_file else task.folder.references[case]


def _scored_grid(file: Source, grid: Grid, task: SegmentationTask) -> Grid:
    """Refuses a reference whose header contradicts the task."""
    mode, spec = task.folder.info.mode, task.spec
    with blame_ground_truth(file.name):
        if grid.ndim == 2:  # whatever its header has for a third axis, it counts as 1 mm thick
            grid = replace(grid, spacing_mm=(*grid.spacing_mm[:2], 1.0))
        elif mode and mode.startswith("2d") and grid.shape[2] == 1:
            grid = replace(grid, ndim=2)
        if mode and int(mode[0]) not in (grid.ndim, len(spanned_axes(grid.shape[: grid.ndim]))):
            raise BadFileError(f"image is {grid.ndim}D, but the task's mode is {mode}")
        if spec.spacing_mm:
            _check_spacing_setting(grid, spec.spacing_of(grid.ndim))
        if spec.label_space and not task.folder.structures and split_name(file.name)[1].endswith(("nrrd", "nhdr")):
            check_segment_names(read_header(file, _ANY_SIZE), spec.label_space, spec.label_map)
    return grid


def _check_spacing_setting(grid: Grid, spacing: tuple[float, ...]) -> None:
    """`spacing_mm` holds for pictures, whatever a TIFF states. Any other header must not contradict it."""
    if grid.known == "shape":
        if len(spacing) != grid.ndim:
            raise BadFileError("spacing_mm has neither one value nor one per axis of this image")
        return
    stated = grid.spacing_mm[: grid.ndim]
    agrees = len(spacing) == grid.ndim and np.allclose(sorted(spacing), sorted(stated), rtol=RELATIVE_TOLERANCE)
    if not agrees and set(spacing) != {1}:  # which is the default, written out
        detail = f"the header has {size_text(stated)} mm, and spacing_mm {size_text(spacing)}"
        fix = "spacing_mm is for pictures. Remove it, or correct the header."
        raise BadFileError("spacing_mm contradicts the reference's header", detail, fix)


def _grid_notices(task: SegmentationTask, in_voxels: bool) -> list[Finding]:
    needs_spacing = any(_needs_spacing(metric, in_voxels) for metric in task.metrics)
    notices = []
    for case, grid in task.rules.grids.items():
        name = _reference_file(task, case).name if task.references[case] else case
        if grid.is_sheared:
            notices.append(Finding(name, "the grid is sheared, and distances ignore the shear"))
        if needs_spacing and not (grid.has_spacing or task.spec.spacing_mm):
            cause = "the reference states no spacing, so distances are in pixels"
            notices.append(Finding(name, cause, fix="Set spacing_mm."))
    if task.spec.spacing_mm and any(grid.known != "shape" for grid in task.rules.grids.values()):
        cause = "spacing_mm is ignored for references whose header states a spacing"
        notices.append(Finding.general(cause, fix="It is meant for pictures."))
    return notices


def _contradiction(task: SegmentationTask, as_stated: bool) -> str | None:
    spec, settings = task.spec, task.selection.stored()
    names = [metric.name for metric in task.metrics]
    tolerance, unit = settings["nsd_tolerance_mm"], settings["distance_unit"]
    if task.references and isinstance(tolerance, dict) and set(tolerance) != set(spec.regions()):
        return "nsd_tolerance_mm must give one value, or one for each region by name"
    if (spec.instance_types or spec.array_file) and not isinstance(task.rules.reader, ArrayLabels):
        return "instance_types and array_file are for files, and not for named structures or arrays in memory"
    has_one_label = not has_instance_maps(task.folder) and len(set(spec.label_space or ()) - {0}) == 1
    if task.references and spec.threshold and not has_one_label:
        return "threshold turns a probability map into one label, so the task must have exactly one"
    if as_stated and (unused := [name for name in spec.skip_empty_reference if name not in names]):
        return f"skip_empty_reference names {unused[0]!r}, which is not in `metrics`{did_you_mean(unused[0], names)}"
    if any(of_region["distance_unit"] != unit for of_region in settings.get(PER_REGION, {}).values()):
        return "distance_unit must be the same in all regions, since their scores are averaged"
    in_mm_only = [metric.name for metric in task.metrics if _has_distances(metric) and not _follows_unit(metric)]
    if unit == "voxels" and in_mm_only:
        return f"{in_mm_only[0]} measures in mm only, so it cannot be used with `distance_unit: voxels`"
    return None


def _reads(metric: Metric) -> Collection[str]:
    return metric.settings.model_fields if metric.settings else ()


def _has_distances(metric: Metric) -> bool:
    return not {"penalty_mm", "nsd_tolerance_mm"}.isdisjoint(_reads(metric))


def _follows_unit(metric: Metric) -> bool:
    return metric.settings is not None and issubclass(metric.settings, SurfaceSettings)


def _needs_spacing(metric: Metric, in_voxels: bool) -> bool:
    return not in_voxels if _follows_unit(metric) else metric.unit in ("mm", "mL") or _has_distances(metric)


def has_tolerance_in_mm(metric: Metric, task: SegmentationTask) -> bool:
    return "nsd_tolerance_mm" in _reads(metric) and task.selection.stored()["distance_unit"] == "mm"


def _with_true_units(task: SegmentationTask, in_voxels: bool) -> SegmentationTask:
    grids = task.rules.grids
    in_pixels = [] if task.spec.spacing_mm else [case for case, grid in grids.items() if not grid.has_spacing]

    def unit(metric: Metric) -> str:
        if metric.unit == "mm" and in_voxels and _follows_unit(metric):
            return "voxels"
        return {"mm": "pixels", "mL": "1000 pixels"}.get(metric.unit, metric.unit) if in_pixels else metric.unit

    metrics = tuple(replace(metric, unit=unit(metric)) for metric in task.metrics)
    physical = [m.key for m in metrics if m.unit in DISTANCE_UNITS + VOLUME_UNITS or has_tolerance_in_mm(m, task)]
    if physical and len(in_pixels) not in (0, len(grids)):
        raise ChallengeError(
            f"Task {task.folder.id}: some references state a spacing and others do not ({excerpt(in_pixels)}), so "
            f"{physical[0]} would mix millimetres and pixels. Set spacing_mm, or save each reference with its spacing."
        )
    return replace(task, selection=replace(task.selection, metrics=metrics))


def _idle_settings(task: SegmentationTask) -> list[Finding]:
    """A notice for the settings that the task's own file changes and no metric in use reads."""
    selection, stated = task.selection, task.folder.files.stated_spec
    changed = {path.partition(".")[0] for settings in selection.settings.values() for path in changed_paths(settings)}

    def read_by(metrics: Collection[Metric]) -> set[str]:
        names = {name for metric in metrics for name in _reads(metric)}
        # An instance map's objects are its ids, however they are connected.
        has_ids = has_instance_maps(task.folder) and all(metric.name != "betti0" for metric in metrics)
        return names - {"connectivity"} if has_ids else names

    idle = sorted((changed & stated.keys()) - read_by(selection.metrics))
    for region, settings in respelt(stated.get(PER_REGION) or {}, selection.part_settings).items():
        unread = plain_keys(settings).keys() - {"metrics", *read_by(selection.metrics_of(region))}
        idle += [f"{PER_REGION}.{region}.{name}" for name in sorted(unread)]
    cause = f"settings of task {task.folder.id} have no effect, as no metric in use reads them"
    return [Finding.general(cause, excerpt(idle), "Add the metric, or remove the setting.")] if idle else []
