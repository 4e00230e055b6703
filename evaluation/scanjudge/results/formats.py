"""What a stored result of an earlier format means today. Formats 1 and 2 have the same entries, under other rules."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from scanjudge.io.records import fingerprint
from scanjudge.results.entries import Entry
from scanjudge.results.model import ScoredTask

_LESION_COUNTS = ("lesion_tp", "lesion_fp", "lesion_fn")
_OBJECT_COUNTS = ("object_tp", "object_fp", "object_fn")
_COUNTS_BEHIND = {
    "lesion_dice": _LESION_COUNTS,
    "lesion_hd95": _LESION_COUNTS,
    "lesion_nsd": _LESION_COUNTS,
    "lesion_f1": _OBJECT_COUNTS,
}


def reference_digests(entry: Entry, task: str) -> dict[str, str]:
    """Format 1 took a table of labels in the order of its rows, so that digest is made again from the answers."""
    provenance = entry.tasks[task].provenance
    if entry.format > 1 or list(provenance.references) != ["labels"] or "ece_bins" not in provenance.settings:
        return provenance.references
    answers = entry.resampling(task, "answers", " with --details")
    cases, scheme = answers["cases"], answers["scheme"]
    by_id = sorted(range(len(cases)), key=cases.__getitem__)
    columns = {"binary": scheme["classes"][1:], "multi_label": scheme["labels"]}.get(scheme["mode"], scheme["classes"])
    labels = hashlib.sha256(np.packbits(answers["reference"][by_id].T).tobytes()).hexdigest()
    return {"labels": fingerprint(sorted(cases), columns, labels)}


def superseded_rules(task: ScoredTask) -> Iterator[str]:
    """The rules of format 1 that bear on this task's scores, and that the same settings no longer give."""
    settings = task.provenance.settings
    if settings.get("on_missing") == "worst" and _has_other_worst_values(task):
        yield "worst values"
    if settings.get("both_empty") == "skip" and any(map(_scores_no_lesion, _rows(task, task.cases.values))):
        yield "rule for a region without lesions"


def _has_other_worst_values(task: ScoredTask) -> bool:
    """Format 1 let a case that was sent count worse than a missing one."""
    settings = task.provenance.settings
    metrics = {key.metric for key in task.keys}
    if "value_range" in settings:  # intensities, whose errors had no cap
        return bool(metrics & {"mae", "mse"})
    if not task.cases.failed:
        return False
    if "min_iou" in settings:  # detections, where a failed case was one false positive
        return True
    if "ece_bins" in settings:  # classes, where it was a wrong answer
        of_one_choice = {"f1", "precision", "crg"} if settings["mode"] in ("multi_class", "ordinal") else set()
        return bool(metrics & {"ap", "ece", "kappa", *of_one_choice})
    if "pooled_dice" in metrics:
        return True
    return settings.get("both_empty") == "skip" and ("volume_rmse" in metrics or _failed_beats_another(task))


def _failed_beats_another(task: ScoredTask) -> bool:
    """In a region that its reference lacks, a failed case now takes the worst value of any case."""
    rows, failed_rows = _rows(task, task.cases.values), _rows(task, task.cases.failed)
    for key in task.keys:
        merits = [key.sign * row[key.metric] for row in rows if key.metric in row]
        failed = [key.sign * row[key.metric] for row in failed_rows if key.metric in row]
        if failed and max(failed) > min(merits):
            return True
    return False


def _rows(task: ScoredTask, cases: Iterable[str]) -> list[Mapping[str, float]]:
    return [row for case in cases for row in task.cases.values[case].values()]


def _scores_no_lesion(row: Mapping[str, float]) -> bool:
    return any(all(row.get(name) == 0 for name in counts) for metric, counts in _COUNTS_BEHIND.items() if metric in row)
