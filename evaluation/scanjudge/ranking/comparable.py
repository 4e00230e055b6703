"""Reads result folders, and refuses those that cannot be compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from scanjudge.core.errors import ChallengeError, UsageError, excerpt
from scanjudge.results.entries import Entry
from scanjudge.results.model import Provenance, ScoredTask

_COUNT_ONLY = " voxels"  # how a digest of release 0.1 ends; a later one starts with the same words


def read_entries(folders: Iterable[str | Path]) -> list[Entry]:
    """In the order of their names."""
    entries = [Entry.read(Path(folder)) for folder in folders]
    if len(entries) < 2:
        raise UsageError("A ranking needs at least two result folders.")
    if repeated := [name for name, times in Counter(entry.name for entry in entries).items() if times > 1]:
        raise UsageError(f"Entries are named after their folders, and several are called {excerpt(repeated)}.")
    return sorted(entries, key=lambda entry: entry.name)


def require_comparable(
    entries: Sequence[Entry], task: str, case_list: Callable[[ScoredTask], Collection[str]]
) -> list[str]:
    """Returns notices on what could not be checked."""
    first = entries[0].tasks[task]
    digests: dict[str, str] = {}  # the longest seen for each case; release 0.1 stored none for a failed case
    for entry in entries:
        own = entry.tasks[task]
        fault = _difference(first.provenance, own.provenance)
        if not fault and (cases := set(case_list(own)) ^ set(case_list(first))):
            fault = f"case lists differ ({excerpt(sorted(cases))})"
        for case, digest in own.provenance.references.items():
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


def _difference(a: Provenance, b: Provenance) -> str:
    if differing := dict.fromkeys([*_differing_settings(a, b), *_differing_settings(b, a)]):
        return f"protocol or settings differ ({excerpt(differing)})"
    if sorted(a.weights.values()) != sorted(b.weights.values()):
        return "weights differ"
    if sorted(a.plugins.values()) != sorted(b.plugins.values()):
        names = {name for name, _ in a.plugins.items() ^ b.plugins.items()}
        return f"plug-ins differ ({excerpt(sorted(names))})"
    if versions := [name for name in a.bundles if a.bundles[name] != b.bundles.get(name, a.bundles[name])]:
        return f"versions of the bundle {versions[0]} differ"
    return ""


def _differing_settings(own: Provenance, other: Provenance) -> Iterator[str]:
    """A setting that the other's version does not know makes no difference while it is at its default."""
    theirs = dict(_leaves(other.settings))
    for path, value in _leaves(own.settings):
        if path in theirs:
            differs = value != theirs[path]
        elif own.changed is None:
            differs = path[0] in other.settings
        else:
            differs = any(".".join(path[:length]) in own.changed for length in range(1, len(path) + 1))
        if differs:
            yield path[0]


def _leaves(settings: Mapping[str, Any], above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*above, name))
        else:
            yield (*above, name), value
