"""The settings that a result was scored under, in one spelling, so that two results can be compared."""

from collections.abc import Iterator, Mapping
from typing import Any

from scanjudge.results.model import ScoredTask

_IN_THE_DIGESTS = ("spacing_mm", "roi")  # the references' digests show what these did
_UNORDERED = ("metrics", "skip_empty_reference", "false_positives_per_case")
_BY_REGION = ("per_region", "nsd_tolerance_mm")
SettingPath = tuple[str, ...]


def differing_settings(first: ScoredTask, second: ScoredTask) -> list[str]:
    names = [*_unmatched(first, second), *_unmatched(second, first)]
    regions, other_regions = _regions(first), _regions(second)
    if any(regions[name] != other_regions[name] for name in regions.keys() & other_regions.keys()):
        names.append("eval_regions")  # one key would stand for two things
    return list(dict.fromkeys(names))


def _unmatched(task: ScoredTask, other: ScoredTask) -> Iterator[str]:
    """A setting that the other's version does not know makes no difference while it is at its default."""
    theirs = dict(_leaves(_in_force(other)))
    for path, value in _leaves(_in_force(task)):
        if path in theirs:
            differs = value != theirs[path]
        else:
            differs = any(".".join(path[:length]) in task.provenance.changed for length in range(1, len(path) + 1))
        if differs:
            yield path[0]


def _in_force(task: ScoredTask) -> dict[str, Any]:
    stored = task.provenance.settings
    settings = {name: value for name, value in stored.items() if name not in _IN_THE_DIGESTS}
    if metrics := stored.get("metrics") or list(task.metrics):
        settings["metrics"] = metrics
    if regions := _regions(task):
        settings |= _without_names(stored, regions)
    return settings


def _regions(task: ScoredTask) -> dict[str, str]:
    """Each region's name, and its labels as text."""
    regions = task.provenance.settings.get("eval_regions") or {}
    return {name: str(sorted(set(labels))) for name, labels in regions.items()}


def _without_names(stored: Mapping[str, Any], regions: Mapping[str, str]) -> dict[str, Any]:
    """A region is its labels, whatever it is called."""
    settings: dict[str, Any] = {
        "eval_regions": sorted(regions.values()),
        "label_space": [] if stored.get("instance_maps") else sorted(set(stored.get("label_space") or ()) - {"0"}),
        "roi": bool(stored.get("roi")),
    }
    for name in _BY_REGION:
        if isinstance(by_region := stored.get(name), dict):
            settings[name] = {_place(region, regions): value for region, value in by_region.items()}
    return settings


def _place(region: str, regions: Mapping[str, str]) -> str:
    """Only its name tells a region from another of the same labels."""
    labels = regions.get(region, region)
    return labels if list(regions.values()).count(labels) == 1 else region


def _leaves(settings: Mapping[str, Any], above: SettingPath = ()) -> Iterator[tuple[SettingPath, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*above, name))
        elif name in _UNORDERED and isinstance(value, list):
            yield (*above, name), sorted(value)
        else:
            yield (*above, name), value
