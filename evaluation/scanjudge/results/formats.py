"""Converts a stored result of an earlier format to today's, as it is read. Its files stay as they are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from scanjudge.results.model import DETAILS_FORMAT, ScoredTask

KNOWN_FORMATS = (1, DETAILS_FORMAT)

_LESION_COUNTS = ("lesion_tp", "lesion_fp", "lesion_fn")
_OBJECT_COUNTS = ("object_tp", "object_fp", "object_fn")
_COUNTS_BEHIND = {
    "lesion_dice": _LESION_COUNTS,
    "lesion_hd95": _LESION_COUNTS,
    "lesion_nsd": _LESION_COUNTS,
    "lesion_f1": _OBJECT_COUNTS,
}


def superseded_rules(task: ScoredTask) -> Iterator[str]:
    """The rules of format 1 that bear on this task's scores, and that the same settings no longer give."""
    settings = task.provenance.settings
    rows = [row for parts in task.cases.values.values() for row in parts.values()]
    if task.cases.failed and "pooled_dice" in task.metrics:
        yield "worst values"
    if settings.get("both_empty") == "skip" and any(map(_scores_no_lesion, rows)):
        yield "rule for a region without lesions"


def _scores_no_lesion(row: Mapping[str, float]) -> bool:
    return any(all(row.get(name) == 0 for name in counts) for metric, counts in _COUNTS_BEHIND.items() if metric in row)
