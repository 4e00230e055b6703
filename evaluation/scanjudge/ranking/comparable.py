"""Reads result folders, and refuses those that cannot be compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from scanjudge.core.errors import ChallengeError, UsageError, excerpt
from scanjudge.ranking.rules import differing_settings
from scanjudge.results.entries import Entry
from scanjudge.results.formats import reference_digests, superseded_rules
from scanjudge.results.model import DETAILS_FORMAT, Provenance, ScoredTask
from scanjudge.tasks.metric import is_shipped

_COUNT_ONLY = " voxels"  # how a digest of release 0.1 ends; a later one starts with the same words


def read_entries(folders: Iterable[str | Path]) -> list[Entry]:
    """In the order of their names."""
    entries = [Entry.read(Path(folder)) for folder in folders]
    if len(entries) < 2:
        raise UsageError("A ranking needs at least two result folders.")
    if repeated := [name for name, times in Counter(entry.name for entry in entries).items() if times > 1]:
        raise UsageError(f"Entries are named after their folders, and several are called {excerpt(repeated)}.")
    entries.sort(key=lambda entry: entry.name)
    if all(len(entry.tasks) == 1 for entry in entries):  # its id is often only what its folder was called
        (task_id,) = entries[0].tasks
        return [entry.with_task_id(task_id) for entry in entries]
    return entries


def require_comparable(
    entries: Sequence[Entry], task: str, case_list: Callable[[ScoredTask], Collection[str]]
) -> list[str]:
    """Returns notices on what could not be checked."""
    _require_one_rule(entries, task)
    first = entries[0].tasks[task]
    digests: dict[str, str] = {}  # the longest seen for each case; release 0.1 stored none for a failed case
    for entry in entries:
        own = entry.tasks[task]
        fault = _difference(first, own)
        if not fault and (cases := set(case_list(own)) ^ set(case_list(first))):
            fault = f"case lists differ ({excerpt(sorted(cases))})"
        for case, digest in reference_digests(entry, task).items():
            shorter, digests[case] = sorted([digests.get(case, digest), digest], key=len)
            if shorter != digests[case] and not (shorter.endswith(_COUNT_ONLY) and digests[case].startswith(shorter)):
                fault = fault or "ground truth differs"
        if fault:
            raise ChallengeError(
                f"Entries {entries[0].name} and {entry.name} cannot be compared on task {task}: their {fault}."
            )
    counted = [
        entry.name
        for entry in entries
        if any(digest.endswith(_COUNT_ONLY) for digest in entry.tasks[task].provenance.references.values())
    ]
    if not counted:
        return []
    return [
        f"{excerpt(counted)}: stored with each reference's count of voxels only, which cannot show that the ground "
        "truth was the same. Score them again to be sure."
    ]


def _require_one_rule(entries: Sequence[Entry], task: str) -> None:
    """A result keeps the rules of the release that scored it."""
    current = [entry.name for entry in entries if entry.format == DETAILS_FORMAT]
    for entry in entries:
        if current and entry.format < DETAILS_FORMAT and (rules := list(superseded_rules(entry.tasks[task]))):
            raise ChallengeError(
                f"Entries {entry.name} and {current[0]} cannot be compared on task {task}: their rules differ, as "
                f"{entry.name} was scored under an earlier release's {excerpt(rules)}. Score it again."
            )


def _difference(first: ScoredTask, second: ScoredTask) -> str:
    a, b = first.provenance, second.provenance
    if first.kind != second.kind:
        return "kinds differ"
    if differing := differing_settings(first, second):
        return f"protocol or settings differ ({excerpt(differing)})"
    if sorted(a.weights.values()) != sorted(b.weights.values()):
        return "weights differ"
    if sorted(_plugins(a).values()) != sorted(_plugins(b).values()):
        names = {name for name, _ in _plugins(a).items() ^ _plugins(b).items()}
        return f"plug-ins differ ({excerpt(sorted(names))})"
    if versions := [name for name in a.bundles if a.bundles[name] != b.bundles.get(name, a.bundles[name])]:
        return f"versions of the bundle {versions[0]} differ"
    return ""


def _plugins(provenance: Provenance) -> dict[str, str]:
    """What stands for each one's code: its hash, or only its name if a shipped bundle's version covers it."""
    shipped = [name for name in provenance.plugins if provenance.bundles and is_shipped(name)]
    return provenance.plugins | {name: name for name in shipped}
