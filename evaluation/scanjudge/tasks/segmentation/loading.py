"""Makes a segmentation task from its files, and refuses settings that contradict each other or the references."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from scanjudge.core.errors import ChallengeError, Finding, excerpt
from scanjudge.core.schema import changed_paths, did_you_mean, plain_keys, respelt
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.grid import Grid
from scanjudge.tasks.kind import Definition
from scanjudge.tasks.metric import Metric
from scanjudge.tasks.per_case import EMPTY
from scanjudge.tasks.rules import read_grids
from scanjudge.tasks.segmentation.label_space import declared_ignore_label, declared_settings, inferred_settings
from scanjudge.tasks.segmentation.measure import ALL_FOREGROUND
from scanjudge.tasks.segmentation.metrics.distances import SurfaceSettings
from scanjudge.tasks.segmentation.references import reference_grid
from scanjudge.tasks.segmentation.rules import SegmentationRules
from scanjudge.tasks.segmentation.spec import SegmentationSpec
from scanjudge.tasks.segmentation.task import SegmentationTask, require_scorable
from scanjudge.tasks.selection import PER_REGION, Selection


def load(definition: Definition) -> SegmentationTask:
    folder, mode = definition.folder, definition.folder.info.mode
    require_scorable(folder)
    instance_maps, references = "instance" in (mode or ""), folder.references
    spec = _spec(definition, instance_maps)
    folder.require_cases(len(references))
    if not spec.regions() and references:
        raise ChallengeError(f"Task {folder.id} has no label to score. Run `scanjudge init DIR` and set label_space.")
    selection = definition.select(spec.metrics, spec.regions())
    if fault := _contradiction(spec, selection, instance_maps, has_cases=bool(references)):
        raise ChallengeError(f"Task {folder.id}: {fault}.")

    in_voxels = selection.stored()["distance_unit"] == "voxels"
    needs_spacing = any(_needs_spacing(metric, in_voxels) for metric in selection.metrics)
    grids, notices = read_grids(references, folder.limits)
    for case, grid in grids["cases"].items():
        grids["cases"][case] = reference_grid(references[case], grid, mode, spec, needs_spacing, notices)
    selection = _with_true_units(selection, in_voxels, spec, grids["cases"].values())
    rules = SegmentationRules(
        **folder.common_rules(spec),
        **grids,
        label_space=None if instance_maps else {0: "background"} | (spec.label_space or {}),
        label_map=spec.label_map,
        threshold=spec.threshold,
        geometry=spec.geometry,
    )
    rois = folder.rois(spec.roi)
    return SegmentationTask(
        folder=folder,
        rules=rules,
        spec=spec,
        metrics=selection.metrics,
        notices=[*notices, *_idle_settings(folder, selection, instance_maps)],
        selection=selection,
        references={case: (file, rois[case]) if rois else (file,) for case, file in references.items()},
        parts=list(spec.regions()),
        stand_ins=(EMPTY, ALL_FOREGROUND),
    )


def _spec(definition: Definition, instance_maps: bool) -> SegmentationSpec:
    """The settings, with what they leave to the ground truth: labels, regions, and regions of interest."""
    folder, spec = definition.folder, definition.spec(SegmentationSpec)
    if instance_maps:
        if len(spec.regions()) > 1:
            raise ChallengeError(
                f"Task {folder.id} scores instance maps, which have one region; its settings name several."
            )
        defaults: dict[str, object] = {} if spec.regions() else {"eval_regions": {"foreground": [1]}}
        if folder.dataset:
            defaults["ignore_label"] = declared_ignore_label(folder.dataset, spec)
    elif folder.dataset:
        defaults = declared_settings(folder.dataset, spec)
    else:
        defaults = inferred_settings(folder, spec) if spec.label_space is None else {}
    spec = definition.spec(SegmentationSpec, **defaults)
    return spec.model_copy(update={"roi": True}) if spec.roi is None and folder.has_rois else spec


def _contradiction(spec: SegmentationSpec, selection: Selection, instance_maps: bool, has_cases: bool) -> str | None:
    settings, names = selection.stored(), [metric.name for metric in selection.metrics]
    tolerance, unit = settings["nsd_tolerance_mm"], settings["distance_unit"]
    if has_cases and isinstance(tolerance, dict) and set(tolerance) != set(spec.regions()):
        return "nsd_tolerance_mm must give one value, or one for each region by name"
    if has_cases and spec.threshold and (instance_maps or len(set(spec.label_space or ()) - {0}) != 1):
        return "threshold turns a probability map into one label, so the task must have exactly one"
    if unused := [name for name in spec.skip_empty_reference if name not in names]:
        return f"skip_empty_reference names {unused[0]!r}, which is not in `metrics`{did_you_mean(unused[0], names)}"
    if any(own["distance_unit"] != unit for own in settings.get(PER_REGION, {}).values()):
        return "distance_unit must be the same in all regions, since their scores are averaged"
    in_mm_only = [own.name for own in selection.metrics if _has_distances(own) and not _follows_unit(own)]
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


def _with_true_units(
    selection: Selection, in_voxels: bool, spec: SegmentationSpec, grids: Collection[Grid]
) -> Selection:
    in_pixels = not spec.spacing_mm and any(not grid.has_spacing for grid in grids)

    def unit(metric: Metric) -> str:
        if metric.unit == "mm" and in_voxels and _follows_unit(metric):
            return "voxels"
        return {"mm": "pixels", "mL": "1000 pixels"}.get(metric.unit, metric.unit) if in_pixels else metric.unit

    return replace(selection, metrics=tuple(replace(metric, unit=unit(metric)) for metric in selection.metrics))


def _idle_settings(folder: TaskFolder, selection: Selection, instance_maps: bool) -> list[Finding]:
    """A notice for the settings that the task's own file changes and no metric in use reads."""
    own = folder.files.own_spec
    changed = {path.partition(".")[0] for settings in selection.settings.values() for path in changed_paths(settings)}

    def read_by(metrics: Collection[Metric]) -> set[str]:
        names = {name for metric in metrics for name in _reads(metric)}
        # An instance map's objects are its ids, however they are connected.
        return names - {"connectivity"} if instance_maps and "betti0" not in [m.name for m in metrics] else names

    idle = sorted((changed & own.keys()) - read_by(selection.metrics))
    for region, settings in respelt(own.get(PER_REGION) or {}, selection.part_settings).items():
        unread = plain_keys(settings).keys() - {"metrics", *read_by(selection.metrics_of(region))}
        idle += [f"{PER_REGION}.{region}.{name}" for name in sorted(unread)]
    cause = f"settings of task {folder.id} have no effect, as no metric in use reads them"
    return [Finding("", cause, excerpt(idle), "Add the metric, or remove the setting.")] if idle else []
