"""One dataset's errors and AUCs under one seed, and the views of them that details.json holds."""

from collections.abc import Collection, Iterable, Sequence
from statistics import fmean

import numpy as np

from scanjudge.core.types import Record
from scanjudge.kinds.medmnist_c.datasets import CLEAN, Dataset
from scanjudge.metrics.robustness import error_ratios, relative_error_ratios

ALL = "all"  # the row that holds a run's four scores
Values = dict[str, float]  # by metric


def _auc_of(condition: str) -> str:
    return "auc" if condition == CLEAN else "auc_corrupted"


def aucs_left_out(runs: Iterable[Record]) -> set[str]:
    """A mean over only the arrays that hold scores would pass for the whole one."""
    return {_auc_of(condition) for facts in runs for condition in facts["errors"] if condition not in facts["aucs"]}


def run_details(dataset: Dataset, facts: Record, left_out: Collection[str]) -> Record:
    """The official evaluator's log, in its ratios, and the errors and AUCs by severity."""
    errors = {condition: fmean(facts["errors"][condition]) for condition in dataset.conditions}
    be = error_ratios(errors, dataset.baseline)
    rbe = relative_error_ratios(errors, dataset.baseline)
    metrics = {"clean_score": errors.pop(CLEAN), "be": fmean(be.values()), "rbe": fmean(rbe.values())}
    aucs = {condition: values for condition, values in facts["aucs"].items() if _auc_of(condition) not in left_out}
    return {
        "log": {"metrics": metrics, "be_scores": be, "rbe_scores": rbe, "raw_scores": errors},
        "severity_errors": {corruption: facts["errors"][corruption] for corruption in errors},
        "auc": {condition: values[0] if condition == CLEAN else values for condition, values in aucs.items()},
    }


def run_rows(details: Record) -> dict[str, Values]:
    """Condition -> metric -> mean over the severities, with BE and rBE in percent."""
    log, aucs = details["log"], details["auc"]
    overall = {"be": 100 * log["metrics"]["be"], "rbe": 100 * log["metrics"]["rbe"]}
    rows = {ALL: overall, CLEAN: {"error": log["metrics"]["clean_score"]}}
    for name, error in log["raw_scores"].items():
        rows[name] = {"error": error, "be": 100 * log["be_scores"][name], "rbe": 100 * log["rbe_scores"][name]}
        if name in aucs:
            rows[name]["auc"] = fmean(aucs[name])
    if CLEAN in aucs:
        overall["auc"] = rows[CLEAN]["auc"] = aucs[CLEAN]
    if corrupted := [rows[name]["auc"] for name in aucs if name != CLEAN]:
        overall["auc_corrupted"] = fmean(corrupted)
    return rows


def _mean(rows: Sequence[Values]) -> Values:
    return {metric: fmean(row[metric] for row in rows) for metric in rows[0]}


def breakdown(dataset: Dataset, runs: Sequence[Record]) -> Record:
    """The means over one dataset's seeds, from the details of each."""
    tables = [run_rows(run) for run in runs]
    means = {condition: _mean([table[condition] for table in tables]) for condition in dataset.conditions}
    by_category: dict[str, list[Values]] = {}
    for corruption, category in dataset.categories.items():
        by_category.setdefault(category, []).append(means[corruption])
    by_severity = {
        "error": [errors for run in runs for errors in run["severity_errors"].values()],
        "auc": [run["auc"][name] for run in runs for name in dataset.alexnet if name in run["auc"]],
    }
    return {
        "clean_error": means[CLEAN]["error"],
        "alexnet_clean_error": dataset.alexnet_clean,
        "by_corruption": {name: means[name] | {"alexnet_error": error} for name, error in dataset.alexnet.items()},
        "by_category": {category: _mean(rows) for category, rows in by_category.items()},
        "by_severity": {metric: np.mean(rows, axis=0).tolist() for metric, rows in by_severity.items() if rows},
        "weak_rbe_denominators": dataset.weak_denominators,
    }
