"""The work on one dataset under one seed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from scanjudge.contract.task import PREDICTION, Case
from scanjudge.core.errors import Finding
from scanjudge.core.types import Array, Record
from scanjudge.kinds.medmnist_c.datasets import CLEAN, DATASETS, SEVERITIES, Dataset, dataset_of
from scanjudge.kinds.medmnist_c.evidence import Predictions
from scanjudge.kinds.medmnist_c.labels import LABELS
from scanjudge.kinds.medmnist_c.metrics import METRIC_NAMES
from scanjudge.kinds.medmnist_c.spec import MedMnistSpec
from scanjudge.kinds.medmnist_c.values import Remark, Scores

_ONE_CLASS = "every clean image is given the same class"
_ONE_CLASS_FIX = "Check the model's input range, and that the scores are not just the winner's confidence."


def keep(case: Case, spec: MedMnistSpec) -> Record:
    """What `measure` gives and, for a plug-in's metric, each condition's probabilities."""
    dataset = DATASETS[dataset_of(case.name)]
    conditions = case[PREDICTION]
    kept = {}
    if set(spec.metrics or ()).difference(METRIC_NAMES):
        conditions = list(conditions)
        kept = {condition: scores.probabilities for condition, scores in conditions}
    facts = measure(dataset, case[LABELS], conditions, spec.thresholds_of(dataset))
    if facts.pop("is_one_class"):
        case.notes.notices.append(Finding(case.name, _ONE_CLASS, CLEAN, _ONE_CLASS_FIX))
    return facts | kept


def kept_predictions(dataset: Dataset, seed: int | None, labels: Array, facts: Record) -> Predictions:
    """A binary dataset has both classes' columns, whichever were sent."""

    def columns(scores: Array) -> Array:
        return np.hstack([1 - scores[:, -1:], scores[:, -1:]]) if dataset.classes == 2 else scores

    corrupted = {name: columns(facts[name]).reshape(SEVERITIES, len(labels), -1) for name in dataset.alexnet}
    classes = labels if dataset.multi_label else labels[:, 0]
    return Predictions(dataset.name, seed, classes.astype(int), columns(facts[CLEAN]), corrupted)


def measure(
    dataset: Dataset, labels: Array, conditions: Iterable[tuple[str, Scores]], thresholds: Sequence[float]
) -> Record:
    """The error and AUC of each condition by severity, and each metric's terms. The clean scores come first."""
    truth = dataset.truth(labels)
    corruptions = len(dataset.alexnet)
    errors: dict[str, list[float]] = defaultdict(list)
    aucs: dict[str, list[float]] = defaultdict(list)
    terms = {name: np.zeros(truth.positive.shape) for name in METRIC_NAMES}
    labelled = []
    for condition, scores in conditions:
        if Remark.CLASS_LABELS in scores.remarks:
            labelled.append(condition)
        error_sum = np.zeros(truth.positive.shape)
        auc_sum = np.zeros(truth.positive.shape)
        for block in np.split(scores.probabilities, 1 if condition == CLEAN else SEVERITIES):
            columns = truth.columns(block)
            error_terms = truth.error_terms(columns, thresholds)
            auc_terms = truth.auc_terms(columns)
            errors[condition].append(truth.total(error_terms))
            aucs[condition].append(truth.total(auc_terms) / 2)
            error_sum += error_terms
            auc_sum += auc_terms
        if condition == CLEAN:
            clean_error = error_sum
            terms["auc"] = auc_sum
            is_one_class = not dataset.multi_label and _is_one_class(columns, thresholds)
        else:
            error = error_sum / SEVERITIES
            alexnet = dataset.alexnet[condition]
            terms["be"] += 100 * error / alexnet / corruptions
            terms["rbe"] += 100 * (error - clean_error) / (alexnet - dataset.alexnet_clean) / corruptions
            terms["auc_corrupted"] += auc_sum / SEVERITIES / corruptions

    if len(labelled) < len(dataset.conditions):
        # Among scores, an array of only 0 and 1 that is all right shows a model that is sure, and its AUC of 1 is true.
        labelled = [condition for condition in labelled if any(errors[condition])]
    true_aucs = {condition: values for condition, values in aucs.items() if condition not in labelled}
    return {"errors": dict(errors), "aucs": true_aucs, "is_one_class": is_one_class, **terms}


def _is_one_class(columns: Array, thresholds: Sequence[float]) -> bool:
    classes = columns[0] > thresholds[0] if thresholds else columns.argmax(axis=0)
    return bool(np.all(classes == classes[0]))
