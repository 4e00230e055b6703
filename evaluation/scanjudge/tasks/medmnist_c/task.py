"""A MedMNIST-C task: its labels, its jobs and their reduction."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from scanjudge.core.errors import BadFileError, ChallengeError, Finding, blame_ground_truth, excerpt
from scanjudge.core.schema import Lower, Number, OneOrMore
from scanjudge.core.types import Array, Record
from scanjudge.execution.jobs import Job
from scanjudge.execution.runner import Runner
from scanjudge.ground_truth.task_files import CommonSpec
from scanjudge.io.arrays import open_npz, read_npy
from scanjudge.io.folders import list_files
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.metrics.robustness import Truth
from scanjudge.results.keys import Key
from scanjudge.results.model import TaskResult
from scanjudge.tasks.base import Accepted, Context, Task
from scanjudge.tasks.kind import Definition
from scanjudge.tasks.medmnist_c.datasets import CLEAN, DATASETS, Dataset, dataset_of_label_file
from scanjudge.tasks.medmnist_c.measure import Plan, measure
from scanjudge.tasks.medmnist_c.rules import MedMnistRules, dataset_of
from scanjudge.tasks.metric import Metric
from scanjudge.tasks.rules import Files

_RBE_CAVEAT = "rBE can reward worse predictions. BE is the safer ranking."
METRICS = (
    Metric(name="be", key="BE", higher_is_better=False, best=0.0, whole_set=True),
    Metric(name="rbe", key="rBE", higher_is_better=False, whole_set=True, caveat=_RBE_CAVEAT),
    Metric(name="auc", key="AUC", higher_is_better=True, best=1.0, whole_set=True),
    Metric(name="auc_corrupted", key="AUC_corrupted", higher_is_better=True, best=1.0, whole_set=True),
)
KEYS = [metric.score_key for metric in METRICS]
_TINY_DENOMINATOR = 0.02
Threshold = Annotated[Number, Field(ge=0, lt=1)]


class MedMnistSpec(CommonSpec):
    on_missing: Annotated[Literal["reject"], Lower] = "reject"
    thresholds: Threshold | dict[Annotated[str, Lower], Threshold | list[Threshold]] = 0.5
    seeds: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1), OneOrMore] | None = None
    scores: Annotated[Literal["probabilities", "logits"], Lower] = "probabilities"


@dataclass(frozen=True, kw_only=True)
class MedMnistTask(Task):
    rules: MedMnistRules
    spec: MedMnistSpec
    labels: dict[str, Array]
    thresholds: dict[str, list[float]]

    def score_keys(self) -> list[Key]:
        return [*KEYS, *(key.of_part(name) for key in KEYS for name in self.labels)]

    def first_pass(self, cases: Mapping[str, Files], context: Context) -> list[Job[Any]]:
        digests, jobs = self._digests(), []
        for case, files in cases.items():
            name = dataset_of(case)
            plan = Plan(self.rules.expectation(case), self.labels[name], self.thresholds.get(name, []))
            jobs.append(
                Job(
                    measure,
                    case,
                    files,
                    plan,
                    fingerprint(plan.expected, plan.thresholds, digests[name]),
                    context.limits,
                )
            )
        return jobs

    def _digests(self) -> dict[str, str]:
        return {name: fingerprint(labels.tobytes().hex()) for name, labels in self.labels.items()}

    def score(self, accepted: Accepted, runner: Runner, context: Context) -> TaskResult:
        result = TaskResult(settings=self.spec.scoring() | {"thresholds": self.thresholds}, references=self._digests())
        by_dataset: dict[str, dict[str, Record]] = defaultdict(dict)
        for case, record in accepted.records.items():
            by_dataset[dataset_of(case)][case] = record
        datasets, runs = {}, dict[str, Any]()
        for name, records in by_dataset.items():
            dataset = DATASETS[name]
            own = {case: _run(dataset, record) for case, record in records.items()}
            runs |= own
            result.cases.values.update({case: _case_values(run) for case, run in own.items()})
            datasets[name] = _breakdown(dataset, list(own.values()))
            for key in KEYS:
                result.scores[f"{key.name}_{name}"] = fmean(
                    result.cases.values[case]["all"][key.metric] for case in own
                )
            parts = {key.metric: np.mean([record[key.metric] for record in records.values()], axis=0) for key in KEYS}
            result.resampling[name] = parts | {"positive": _truth(dataset, self.labels[name]).positive}
        result.scores |= {key.name: fmean(result.scores[f"{key.name}_{name}"] for name in datasets) for key in KEYS}
        result.extras = {"datasets": datasets, "runs": runs}
        if weak := [name for name, breakdown in datasets.items() if breakdown["weak_rbe_denominators"]]:
            cause = "rBE divides by a negative or tiny AlexNet difference, where worse predictions can score better"
            result.notices.append(Finding("", cause, excerpt(weak), "Rank on BE."))
        if context.report:
            result.pictures = _pictures(datasets)
        return result


def _pictures(datasets: Mapping[str, Any]) -> dict[str, Any]:
    curves = {}
    for name, dataset in datasets.items():
        errors = [dataset["clean_error"], *dataset["by_severity"]["error"]]
        corrupted = fmean(values["alexnet_error"] for values in dataset["by_corruption"].values())
        curves[name] = {
            "alexnet": [corrupted] * len(errors),
            "alexnet clean": [dataset["alexnet_clean_error"]] * len(errors),
            "prediction": errors,
        }
    corruptions = sorted({name for dataset in datasets.values() for name in dataset["by_corruption"]})
    return {"corruptions": corruptions, "curves": curves}


def _run(dataset: Dataset, record: Record) -> dict[str, Any]:
    """The official evaluator's log, in its ratios, and the values behind it."""
    clean, raw = record["errors"][CLEAN][0], {name: fmean(record["errors"][name]) for name in dataset.alexnet}
    be = {name: raw[name] / alexnet for name, alexnet in dataset.alexnet.items()}
    rbe = {name: (raw[name] - clean) / (alexnet - dataset.alexnet_clean) for name, alexnet in dataset.alexnet.items()}
    metrics = {"clean_score": clean, "be": fmean(be.values()), "rbe": fmean(rbe.values())}
    return {
        "log": {"metrics": metrics, "be_scores": be, "rbe_scores": rbe, "raw_scores": raw},
        "severity_errors": {name: record["errors"][name] for name in raw},
        "auc": {CLEAN: record["aucs"][CLEAN][0]} | {name: record["aucs"][name] for name in raw},
    }


def _case_values(run: dict[str, Any]) -> dict[str, dict[str, float]]:
    log, auc = run["log"], run["auc"]
    corruptions = {
        name: {
            "error": error,
            "be": 100 * log["be_scores"][name],
            "rbe": 100 * log["rbe_scores"][name],
            "auc": fmean(auc[name]),
        }
        for name, error in log["raw_scores"].items()
    }
    overall = {
        "be": 100 * log["metrics"]["be"],
        "rbe": 100 * log["metrics"]["rbe"],
        "auc": auc[CLEAN],
        "auc_corrupted": fmean(values["auc"] for values in corruptions.values()),
    }
    return {"all": overall, CLEAN: {"error": log["metrics"]["clean_score"], "auc": auc[CLEAN]}, **corruptions}


def _breakdown(dataset: Dataset, runs: list[dict[str, Any]]) -> dict[str, Any]:
    """Means over the seeds, with BE and rBE in percent."""
    values = [_case_values(run) for run in runs]
    corruptions = {
        name: {metric: fmean(run[name][metric] for run in values) for metric in values[0][name]}
        | {"alexnet_error": alexnet}
        for name, alexnet in dataset.alexnet.items()
    }
    members = {
        category: [n for n, c in dataset.categories.items() if c == category]
        for category in dataset.categories.values()
    }
    denominators = {name: alexnet - dataset.alexnet_clean for name, alexnet in dataset.alexnet.items()}
    return {
        "clean_error": fmean(run[CLEAN]["error"] for run in values),
        "alexnet_clean_error": dataset.alexnet_clean,
        "by_corruption": corruptions,
        "by_category": {
            category: {
                metric: fmean(corruptions[name][metric] for name in names) for metric in ("error", "be", "rbe", "auc")
            }
            for category, names in members.items()
        },
        "by_severity": {
            "error": np.mean([list(run["severity_errors"].values()) for run in runs], axis=(0, 1)).tolist(),
            "auc": np.mean([[run["auc"][name] for name in corruptions] for run in runs], axis=(0, 1)).tolist(),
        },
        "weak_rbe_denominators": {name: value for name, value in denominators.items() if value < _TINY_DENOMINATOR},
    }


def _truth(dataset: Dataset, labels: Array) -> Truth:
    return Truth(labels, dataset.classes, dataset.multi_label)


def _read_labels(file: Source, dataset: Dataset) -> Array:
    def check_shape(shape: tuple[int, ...]) -> None:
        if not shape or not shape[0] or shape[1:] not in ([(dataset.classes,)] if dataset.multi_label else [(), (1,)]):
            raise BadFileError("labels have the wrong shape", str(shape))

    if file.name.lower().endswith(".npz"):
        with open_npz(file, None) as bundle:
            if "test_labels" not in bundle.names:
                raise BadFileError("file has no array named test_labels")
            labels = bundle.read("test_labels", check_shape)
    else:
        with file.open() as reader:
            labels = read_npy(reader, check_shape)
    try:
        truth = _truth(dataset, labels)
    except ValueError:
        raise BadFileError("labels are not this dataset's class numbers") from None
    if not truth.has_auc.any():
        raise BadFileError("labels hold a single class, so there is no AUC")
    return labels.astype(np.uint8).reshape(len(labels), -1)


def _thresholds(spec: MedMnistSpec, labels: Mapping[str, Array], task: str) -> dict[str, list[float]]:
    given = spec.thresholds if isinstance(spec.thresholds, dict) else {}
    default = 0.5 if isinstance(spec.thresholds, dict) else spec.thresholds
    for name, value in given.items():
        if name not in DATASETS or not DATASETS[name].thresholded:
            raise ChallengeError(f"Task {task}: thresholds names {name}, which is not a binary or multi-label dataset.")
        if isinstance(value, list) and len(value) != (DATASETS[name].classes if DATASETS[name].multi_label else 1):
            raise ChallengeError(f"Task {task}: thresholds of {name} must be one number, or one per label.")
    return {
        name: np.broadcast_to(given.get(name, default), array.shape[1]).tolist()
        for name, array in labels.items()
        if DATASETS[name].thresholded
    }


def load(definition: Definition) -> MedMnistTask:
    folder = definition.folder
    spec, labels = definition.spec(MedMnistSpec), dict[str, Array]()
    for name in list_files(folder.data):
        with blame_ground_truth(name):
            if dataset := dataset_of_label_file(name):
                found = _read_labels(Source(name, folder.data / name), DATASETS[dataset])
                if not np.array_equal(labels.setdefault(dataset, found), found):
                    raise BadFileError("another file gives other labels for the same dataset")
            elif name.lower().endswith((".npy", ".npz")):
                raise BadFileError("file is not named after one of the twelve MedMNIST-C datasets")
    folder.require_cases(len(labels))
    labels, notices = dict(sorted(labels.items())), []
    if resized := [name for name, array in labels.items() if len(array) != DATASETS[name].test_images]:
        notices.append(
            Finding(
                "", "labels differ in number from the official test set behind AlexNet's errors", excerpt(resized, 12)
            )
        )
    if partial := [name for name, array in labels.items() if not _truth(DATASETS[name], array).has_auc.all()]:
        notices.append(
            Finding(
                "", "a class is absent from the labels, and is left out of balanced error and AUC", excerpt(partial)
            )
        )
    rules = MedMnistRules(
        **folder.common_rules(spec),
        images={name: len(array) for name, array in labels.items()},
        seeds=sorted(set(spec.seeds)) if spec.seeds else None,
        logits=spec.scores == "logits",
    )
    return MedMnistTask(
        folder=folder,
        rules=rules,
        spec=spec,
        metrics=METRICS,
        notices=notices,
        labels=labels,
        thresholds=_thresholds(spec, labels, folder.id),
    )
