"""One dataset's errors and AUCs under one seed, and the views of them that details.json holds."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from scanjudge.core.types import Record
from scanjudge.kinds.medmnist_c.datasets import CLEAN, Dataset
from scanjudge.metrics.corruption import error_ratios, relative_error_ratios

ALL = "all"  # the row that holds a run's four scores
_TINY_DENOMINATOR = 0.02
Values = dict[str, float]  # by metric


@dataclass(frozen=True)
class Run:
    """`errors` and `aucs` give each condition's values by severity. `aucs` has either every corruption or none."""

    dataset: Dataset
    errors: Mapping[str, Sequence[float]]
    aucs: Mapping[str, Sequence[float]]

    @classmethod
    def of(cls, dataset: Dataset, facts: Record, left_out: Collection[str]) -> Run:
        aucs = {condition: values for condition, values in facts["aucs"].items() if _auc_of(condition) not in left_out}
        return cls(dataset, facts["errors"], aucs)

    def values(self) -> dict[str, Values]:
        """Condition -> metric -> mean over the severities, with BE and rBE in percent."""
        errors, be, rbe = self._ratios()
        conditions = {condition: {"error": error} for condition, error in errors.items()}
        for corruption in self.dataset.alexnet:
            conditions[corruption] |= {"be": 100 * be[corruption], "rbe": 100 * rbe[corruption]}
        for condition, by_severity in self.aucs.items():
            conditions[condition]["auc"] = fmean(by_severity)
        overall = {"be": 100 * fmean(be.values()), "rbe": 100 * fmean(rbe.values())}
        if CLEAN in self.aucs:
            overall["auc"] = conditions[CLEAN]["auc"]
        if corrupted := [conditions[condition]["auc"] for condition in self.aucs if condition != CLEAN]:
            overall["auc_corrupted"] = fmean(corrupted)
        return {ALL: overall, **conditions}

    def details(self) -> dict[str, Any]:
        """The official evaluator's log, in its ratios, and the values behind it."""
        errors, be, rbe = self._ratios()
        metrics = {"clean_score": errors.pop(CLEAN), "be": fmean(be.values()), "rbe": fmean(rbe.values())}
        return {
            "log": {"metrics": metrics, "be_scores": be, "rbe_scores": rbe, "raw_scores": errors},
            "severity_errors": {corruption: self.errors[corruption] for corruption in errors},
            "auc": {condition: values[0] if condition == CLEAN else values for condition, values in self.aucs.items()},
        }

    def _ratios(self) -> tuple[dict[str, float], dict[str, float], dict[str, float]]:
        """Each condition's error, and each corruption's two ratios to AlexNet."""
        errors, baseline = (
            {condition: fmean(self.errors[condition]) for condition in self.dataset.conditions},
            self.dataset.baseline,
        )
        return errors, error_ratios(errors, baseline), relative_error_ratios(errors, baseline)


def _auc_of(condition: str) -> str:
    return "auc" if condition == CLEAN else "auc_corrupted"


def aucs_left_out(runs: Iterable[Record]) -> set[str]:
    """A mean over only the arrays that hold scores would pass for the whole one."""
    return {_auc_of(condition) for facts in runs for condition in facts["errors"] if condition not in facts["aucs"]}


def mean_values(rows: Sequence[Values]) -> Values:
    return {metric: fmean(row[metric] for row in rows) for metric in rows[0]}


def weak_denominators(dataset: Dataset) -> dict[str, float]:
    """The corruptions on which AlexNet is hardly worse than on clean images, or better."""
    differences = {name: error - dataset.alexnet_clean for name, error in dataset.alexnet.items()}
    return {name: difference for name, difference in differences.items() if difference < _TINY_DENOMINATOR}


def breakdown(runs: Sequence[Run]) -> dict[str, Any]:
    """One dataset's means over the seeds."""
    dataset, values = runs[0].dataset, [run.values() for run in runs]
    means = {condition: mean_values([of_seed[condition] for of_seed in values]) for condition in dataset.conditions}
    by_category: dict[str, list[Values]] = {}
    for corruption, category in dataset.categories.items():
        by_category.setdefault(category, []).append(means[corruption])
    by_severity = {
        "error": [run.errors[name] for run in runs for name in dataset.alexnet],
        "auc": [run.aucs[name] for run in runs for name in dataset.alexnet if name in run.aucs],
    }
    return {
        "clean_error": means[CLEAN]["error"],
        "alexnet_clean_error": dataset.alexnet_clean,
        "by_corruption": {name: means[name] | {"alexnet_error": error} for name, error in dataset.alexnet.items()},
        "by_category": {category: mean_values(rows) for category, rows in by_category.items()},
        "by_severity": {metric: np.mean(rows, axis=0).tolist() for metric, rows in by_severity.items() if rows},
        "weak_rbe_denominators": weak_denominators(dataset),
    }
