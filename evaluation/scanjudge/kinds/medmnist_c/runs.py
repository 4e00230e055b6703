"""One dataset under one seed: measuring its errors and AUCs, and the views of them that details.json holds."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean, stdev

import numpy as np

from scanjudge.contract.task import PREDICTION, Case
from scanjudge.core.errors import Finding, excerpt
from scanjudge.core.types import Array, Record
from scanjudge.kinds.medmnist_c.datasets import CLEAN, DATASETS, SEVERITIES, Dataset, dataset_of, run_name, seed_of
from scanjudge.kinds.medmnist_c.metrics import METRIC_NAMES, Predictions
from scanjudge.kinds.medmnist_c.published import LABELS
from scanjudge.kinds.medmnist_c.spec import MedMnistSpec
from scanjudge.kinds.medmnist_c.values import Remark, Scores
from scanjudge.metrics.robustness import error_ratios

_ONE_CLASS = "every clean image is given the same class"
_ONE_CLASS_FIX = "Check the model's input range, and that the scores are not just the winner's confidence."
ALL = "all"  # the row that holds a run's four scores
Values = dict[str, float]  # by metric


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


def _auc_of(condition: str) -> str:
    return "auc" if condition == CLEAN else "auc_corrupted"


def aucs_left_out(runs: Iterable[Record]) -> set[str]:
    """A mean over only the arrays that hold scores would pass for the whole one."""
    return {_auc_of(condition) for facts in runs for condition in facts["errors"] if condition not in facts["aucs"]}


def run_details(dataset: Dataset, facts: Record, left_out: Collection[str]) -> Record:
    """The official evaluator's log, in its ratios, and the errors and AUCs by severity."""
    errors = {condition: fmean(facts["errors"][condition]) for condition in dataset.conditions}
    be = error_ratios(errors, dataset.baseline, relative=False)
    rbe = error_ratios(errors, dataset.baseline, relative=True)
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


def over_seeds(runs: Mapping[str, Record]) -> Record:
    """From each run's details: every score by training seed, with its mean and its sample standard deviation.

    A seed's overall score is its mean over the datasets, and has no `part`.
    """
    datasets = sorted(set(map(dataset_of, runs)))
    seeds = sorted({seed for seed in map(seed_of, runs) if seed is not None})
    rows = {name: [run_rows(runs[run_name(name, seed)])[ALL] for seed in seeds] for name in datasets}
    overall = [_mean(of_seed) for of_seed in zip(*rows.values(), strict=True)]
    scores = []
    for part, of_part in [(None, overall), *rows.items()]:
        for metric in of_part[0]:
            values = [row[metric] for row in of_part]
            scores.append(
                {"metric": metric, "part": part, "by_seed": values, "mean": fmean(values), "sd": stdev(values)}
            )
    return {"seeds": seeds, "scores": scores}


def repeated_seeds(runs: Mapping[str, Record]) -> Iterator[Finding]:
    """From each run's details. One model under two seeds would pass for training that does not vary."""
    repeats = [
        f"{first} and {second}"
        for first, second in combinations(runs, 2)
        if dataset_of(first) == dataset_of(second) and runs[first] == runs[second]
    ]
    if repeats:
        cause = "two seeds have the same scores throughout, so the SD over seeds may be that of one model"
        fix = "Give each seed its own trained model. For `predict`, give load() the parameter `seed`."
        yield Finding.general(cause, excerpt(repeats), fix)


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
