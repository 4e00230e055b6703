"""One dataset's errors and AUCs under one seed, and the views of them that details.json holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from scanjudge.metrics.corruption import error_ratios, relative_error_ratios
from scanjudge.tasks.medmnist_c.datasets import CLEAN, Dataset

ALL = "all"  # the part that holds a run's four scores
_TINY_DENOMINATOR = 0.02
Values = dict[str, float]  # by metric


@dataclass(frozen=True)
class Run:
    """`errors` and `aucs` give each part's values by severity. `aucs` has either every corruption or none."""

    dataset: Dataset
    errors: Mapping[str, Sequence[float]]
    aucs: Mapping[str, Sequence[float]]

    def values(self) -> dict[str, Values]:
        """Part -> metric -> mean over the severities, with BE and rBE in percent."""
        errors, be, rbe = self._ratios()
        parts = {part: {"error": error} for part, error in errors.items()}
        for corruption in self.dataset.alexnet:
            parts[corruption] |= {"be": 100 * be[corruption], "rbe": 100 * rbe[corruption]}
        for part, by_severity in self.aucs.items():
            parts[part]["auc"] = fmean(by_severity)
        overall = {"be": 100 * fmean(be.values()), "rbe": 100 * fmean(rbe.values())}
        if CLEAN in self.aucs:
            overall["auc"] = parts[CLEAN]["auc"]
        if corrupted := [parts[part]["auc"] for part in self.aucs if part != CLEAN]:
            overall["auc_corrupted"] = fmean(corrupted)
        return {ALL: overall, **parts}

    def details(self) -> dict[str, Any]:
        """The official evaluator's log, in its ratios, and the values behind it."""
        errors, be, rbe = self._ratios()
        metrics = {"clean_score": errors.pop(CLEAN), "be": fmean(be.values()), "rbe": fmean(rbe.values())}
        return {
            "log": {"metrics": metrics, "be_scores": be, "rbe_scores": rbe, "raw_scores": errors},
            "severity_errors": {corruption: self.errors[corruption] for corruption in errors},
            "auc": {part: values[0] if part == CLEAN else values for part, values in self.aucs.items()},
        }

    def _ratios(self) -> tuple[dict[str, float], dict[str, float], dict[str, float]]:
        """Each part's error, and each corruption's two ratios to AlexNet."""
        errors, baseline = {part: fmean(self.errors[part]) for part in self.dataset.parts}, self.dataset.baseline
        return errors, error_ratios(errors, baseline), relative_error_ratios(errors, baseline)


def mean_values(rows: Sequence[Values]) -> Values:
    return {metric: fmean(row[metric] for row in rows) for metric in rows[0]}


def weak_denominators(dataset: Dataset) -> dict[str, float]:
    """The corruptions on which AlexNet is hardly worse than on clean images, or better."""
    differences = {name: error - dataset.alexnet_clean for name, error in dataset.alexnet.items()}
    return {name: difference for name, difference in differences.items() if difference < _TINY_DENOMINATOR}


def breakdown(runs: Sequence[Run]) -> dict[str, Any]:
    """One dataset's means over the seeds."""
    dataset, values = runs[0].dataset, [run.values() for run in runs]
    means = {part: mean_values([own[part] for own in values]) for part in dataset.parts}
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
