"""Reads results, and refuses those that cannot be compared."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import Any

from scanjudge.contract.metric import PER_REGION
from scanjudge.core.errors import ChallengeError, UsageError, excerpt
from scanjudge.engine.resample import Resampling
from scanjudge.ground_truth.task_files import is_shipped
from scanjudge.results.entries import Entry
from scanjudge.results.model import SUBSET, Provenance, Result, ScoredTask

_IN_THE_DIGESTS = ("spacing_mm", "roi")  # the references' digests show what these did
_UNORDERED = ("metrics", "skip_empty_reference", "false_positives_per_case")
_BY_REGION = (PER_REGION, "nsd_tolerance_mm")
SettingPath = tuple[str, ...]


Results = Iterable[str | Path] | Mapping[str, Result | str | Path]


def read_entries(results: Results) -> list[Entry]:
    """In the order of their names."""
    if isinstance(results, Mapping):
        entries = [_entry(str(name), result) for name, result in results.items()]
    else:
        entries = [_entry(None, folder) for folder in ([results] if isinstance(results, Result) else results)]
    if not entries:
        raise UsageError("A ranking needs at least one result.")
    if repeated := [name for name, times in Counter(entry.name for entry in entries).items() if times > 1]:
        raise UsageError(f"Entries are named after their folders, and several are called {excerpt(repeated)}.")
    entries.sort(key=lambda entry: entry.name)
    if all(len(entry.tasks) == 1 for entry in entries):  # its id is often only what its folder was called
        (task_id,) = entries[0].tasks
        return [entry.with_task_id(task_id) for entry in entries]
    return entries


def _entry(name: str | None, result: object) -> Entry:
    if isinstance(result, str | PathLike):
        return Entry.read(Path(result), name)
    if not isinstance(result, Result):
        raise UsageError(f"An entry is a Result or a result folder, got {type(result).__name__}.")
    if name is None:
        raise UsageError('Results in memory need names: give {"name": result, ...}.')
    return Entry.of(name, result)


def require_comparable(entries: Sequence[Entry], task: str) -> list[str]:
    """Returns notices on what could not be checked."""
    # Every pair counts: two results may each agree with a third that says less.
    distinct: dict[str, Entry] = {}
    for entry in entries:
        result = entry.tasks[task]
        distinct.setdefault(repr((result.kind, list(result.metrics), result.provenance)), entry)
    for first, second in combinations(distinct.values(), 2):
        if fault := _difference(first.tasks[task], second.tasks[task]):
            raise ChallengeError(
                f"Entries {first.name} and {second.name} cannot be compared on task {task}: their {fault}. "
                "Score both with the same release and ground truth."
            )
    named: dict[str, list[str]] = {}
    for entry in entries:
        for caveat in entry.tasks[task].caveats:
            named.setdefault(caveat, []).append(entry.name)
    return [f"{excerpt(names)}: {caveat}" for caveat, names in named.items()]


def require_same_cases(resampling: Resampling) -> None:
    """Joint draws need the same cases in every entry. Only a stratum may be one entry's alone."""
    first, *others = (reducer.evidence for reducer in resampling.reducers)
    for entry, evidence in zip(resampling.entries[1:], others, strict=True):
        if first.strata is None and evidence.cases != first.cases:
            differing = excerpt(sorted(set(first.cases) ^ set(evidence.cases)))
            raise ChallengeError(
                f"Entries {resampling.entries[0].name} and {entry.name} cannot be compared on task {resampling.task}: "
                f"their case lists differ ({differing})."
            )


def _difference(first: ScoredTask, second: ScoredTask) -> str:
    a, b = first.provenance, second.provenance
    if first.kind != second.kind:
        return "kinds differ"
    if differing := _differing_settings(first, second):
        return f"protocol or settings differ ({excerpt(differing)})"
    if sorted(a.weights.values()) != sorted(b.weights.values()):
        return "weights differ"
    if sorted(_plugins(a).values()) != sorted(_plugins(b).values()):
        names = {name for name, _ in _plugins(a).items() ^ _plugins(b).items()}
        return f"plug-ins differ ({excerpt(sorted(names))})"
    if versions := [name for name in a.bundles if a.bundles[name] != b.bundles.get(name, a.bundles[name])]:
        return f"versions of the bundle {versions[0]} differ"
    if a.references != b.references and first.extras.get(SUBSET) != second.extras.get(SUBSET):
        return "subsets differ, as --cases chose other cases for one than for the other"
    if cases := a.references.keys() ^ b.references.keys():
        return f"case lists differ ({excerpt(sorted(cases))})"
    if not all(_agree(digest, b.references[case]) for case, digest in a.references.items()):
        return "ground truth differs"
    return ""


def _agree(digest: str, other: str) -> bool:
    return digest.startswith(other) or other.startswith(digest)


def _plugins(provenance: Provenance) -> dict[str, str]:
    """What stands for each one's code: its hash, or only its name if a shipped bundle's version covers it."""
    shipped = [name for name in provenance.plugins if provenance.bundles and is_shipped(name)]
    return provenance.plugins | {name: name for name in shipped}


def _differing_settings(first: ScoredTask, second: ScoredTask) -> list[str]:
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
    if by_region := settings.get(PER_REGION):
        of_task = dict(_leaves(settings))
        settings[PER_REGION] = {region: _departures(of_region, of_task) for region, of_region in by_region.items()}
    if regions := _regions(task):
        settings |= _without_names(stored | settings, regions)
    return settings


def _departures(of_region: Mapping[str, Any], of_task: Mapping[SettingPath, Any]) -> dict[str, Any]:
    """A region stores every setting that its release knows, but only those that are not the task's tell it apart."""
    leaves = _leaves(of_region)
    return {".".join(path): value for path, value in leaves if path not in of_task or value != of_task[path]}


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
