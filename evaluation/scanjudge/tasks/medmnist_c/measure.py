"""The work on one dataset under one seed."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from scanjudge.core.types import Array, Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.tasks.medmnist_c.datasets import CLEAN, DATASETS, SEVERITIES
from scanjudge.tasks.medmnist_c.remarks import Remark
from scanjudge.tasks.medmnist_c.scores import each_part
from scanjudge.tasks.medmnist_c.values import Expectation


@dataclass(frozen=True)
class DatasetPlan:
    expected: Expectation
    labels: Array
    thresholds: list[float]


def measure(job: Job[DatasetPlan], _: Runtime) -> Record:
    """Error and AUC of every block, the remarks, and for each metric the per-image terms that a bootstrap resamples."""
    plan, dataset = job.plan, DATASETS[job.plan.expected.dataset]
    truth, corruptions = dataset.truth(plan.labels), len(dataset.alexnet)
    errors: dict[str, list[float]] = defaultdict(list)
    aucs: dict[str, list[float]] = defaultdict(list)
    remarks: dict[str, list[str]] = defaultdict(list)
    terms = {name: np.zeros(truth.positive.shape) for name in ("be", "rbe", "auc", "auc_corrupted")}
    for part, scores in each_part(job.files, plan.expected):
        for remark in scores.remarks:
            remarks[remark.name].append(part)
        error_sum, auc_sum = np.zeros((2, *truth.positive.shape))
        for block in np.split(scores.probabilities, 1 if part == CLEAN else SEVERITIES):
            columns = truth.columns(block)
            error_terms, auc_terms = truth.error_parts(columns, plan.thresholds), truth.auc_parts(columns)
            errors[part].append(truth.total(error_terms))
            aucs[part].append(truth.total(auc_terms) / 2)
            error_sum += error_terms
            auc_sum += auc_terms
        if part == CLEAN:
            clean_error, terms["auc"] = error_sum, auc_sum
            if not dataset.multi_label and _is_one_class(columns, plan.thresholds):
                remarks[Remark.ONE_CLASS.name].append(part)
        else:
            error, alexnet = error_sum / SEVERITIES, dataset.alexnet[part]
            terms["be"] += 100 * error / alexnet / corruptions
            terms["rbe"] += 100 * (error - clean_error) / (alexnet - dataset.alexnet_clean) / corruptions
            terms["auc_corrupted"] += auc_sum / SEVERITIES / corruptions

    labelled = remarks[Remark.CLASS_LABELS.name]
    if len(labelled) < len(dataset.parts):
        # Among scores, a part of only 0 and 1 that is all right shows a model that is sure, and its AUC of 1 is true.
        labelled[:] = [part for part in labelled if any(errors[part])]
    return {
        "errors": dict(errors),
        "aucs": {part: values for part, values in aucs.items() if part not in labelled},
        "remarks": dict(remarks),
        **{name: values.astype(np.float32) for name, values in terms.items()},
    }


def _is_one_class(columns: Array, thresholds: list[float]) -> bool:
    classes = columns[0] > thresholds[0] if thresholds else columns.argmax(axis=0)
    return bool(np.all(classes == classes[0]))
