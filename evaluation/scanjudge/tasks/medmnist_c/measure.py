"""The work on one dataset under one seed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from scanjudge.core.types import Array, Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.metrics.robustness import Truth
from scanjudge.tasks.medmnist_c.datasets import CLEAN, DATASETS, SEVERITIES
from scanjudge.tasks.medmnist_c.scores import Expectation, each_part


@dataclass(frozen=True)
class Plan:
    expected: Expectation
    labels: Array
    thresholds: list[float]


def measure(job: Job[Plan], _: Runtime) -> Record:
    """Error and AUC of every block, and for each key the per-image parts that a bootstrap resamples."""
    plan, dataset = job.plan, DATASETS[job.plan.expected.dataset]
    truth, corruptions = Truth(plan.labels, dataset.classes, dataset.multi_label), len(dataset.alexnet)
    errors: dict[str, list[float]] = {}
    aucs: dict[str, list[float]] = {}
    parts = {name: np.zeros(truth.positive.shape) for name in ("be", "rbe", "auc", "auc_corrupted")}
    for part, scores in each_part(job.files, plan.expected):
        error_sum, auc_sum = np.zeros((2, *truth.positive.shape))
        for block in np.split(scores, 1 if part == CLEAN else SEVERITIES):
            columns = truth.columns(block)
            error_parts, auc_parts = truth.error_parts(columns, plan.thresholds), truth.auc_parts(columns)
            errors.setdefault(part, []).append(truth.total(error_parts))
            aucs.setdefault(part, []).append(truth.total(auc_parts) / 2)
            error_sum += error_parts
            auc_sum += auc_parts
        if part == CLEAN:
            clean_error, parts["auc"] = error_sum, auc_sum
        else:
            error, alexnet = error_sum / SEVERITIES, dataset.alexnet[part]
            parts["be"] += 100 * error / alexnet / corruptions
            parts["rbe"] += 100 * (error - clean_error) / (alexnet - dataset.alexnet_clean) / corruptions
            parts["auc_corrupted"] += auc_sum / SEVERITIES / corruptions
    return {"errors": errors, "aucs": aucs, **{name: values.astype(np.float32) for name, values in parts.items()}}
