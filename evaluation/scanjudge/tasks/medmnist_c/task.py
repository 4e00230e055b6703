"""A MedMNIST-C task: its labels, its jobs and their reduction."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from scanjudge.core.errors import ChallengeError, Finding, MissingDataError, excerpt
from scanjudge.core.types import Array, Record
from scanjudge.execution.jobs import Job
from scanjudge.execution.runner import Runner
from scanjudge.io.records import fingerprint
from scanjudge.metrics.corruption import one_hot
from scanjudge.results.keys import Key
from scanjudge.results.model import TaskResult
from scanjudge.tasks.base import Accepted, Context, Task
from scanjudge.tasks.kind import Definition
from scanjudge.tasks.medmnist_c import remarks
from scanjudge.tasks.medmnist_c.datasets import CLEAN, DATASETS, SEVERITIES
from scanjudge.tasks.medmnist_c.labels import labels_by_dataset
from scanjudge.tasks.medmnist_c.measure import DatasetPlan, measure
from scanjudge.tasks.medmnist_c.rules import MedMnistRules, case_name, dataset_of
from scanjudge.tasks.medmnist_c.runs import ALL, Run, breakdown, weak_denominators
from scanjudge.tasks.medmnist_c.spec import MedMnistSpec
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
            plan = DatasetPlan(self.rules.expectation(case), self.labels[name], self.thresholds.get(name, []))
            key = fingerprint(plan.expected, plan.thresholds, digests[name])
            jobs.append(Job(measure, case, files, plan, key, limits=context.limits))
        return jobs

    def _digests(self) -> dict[str, str]:
        return {name: fingerprint(labels.tobytes().hex()) for name, labels in self.labels.items()}

    def score(self, accepted: Accepted, runner: Runner, context: Context) -> TaskResult:
        records, left_out = accepted.records, _aucs_left_out(accepted.records)
        runs = {case: _run(case, record, left_out) for case, record in records.items()}
        result = TaskResult(
            settings=self.spec.scoring() | {"thresholds": self.thresholds},
            references=self._digests(),
            left_out=left_out,
            notices=list(self._notices(records)),
        )
        result.cases.values.update({case: run.values() for case, run in runs.items()})
        keys, breakdowns = [key for key in KEYS if key.metric not in left_out], {}
        for name, labels in self.labels.items():
            cases = [case for case in runs if dataset_of(case) == name]
            breakdowns[name] = breakdown([runs[case] for case in cases])
            terms = {key.metric: np.mean([records[case][key.metric] for case in cases], axis=0) for key in keys}
            result.resampling[name] = terms | {"positive": DATASETS[name].truth(labels).positive}
            for key in keys:
                by_seed = [result.cases.values[case][ALL][key.metric] for case in cases]
                result.scores[key.of_part(name).name] = fmean(by_seed)
        for key in keys:
            result.scores[key.name] = fmean(result.scores[key.of_part(name).name] for name in self.labels)
        result.extras = {"datasets": breakdowns, "runs": {case: run.details() for case, run in runs.items()}}
        if context.report:
            result.pictures = _pictures(breakdowns)
        return result

    def _notices(self, records: Mapping[str, Record]) -> Iterator[Finding]:
        for case, record in records.items():
            yield from remarks.notices(case, DATASETS[dataset_of(case)], record["remarks"])
        if weak := [name for name in self.labels if weak_denominators(DATASETS[name])]:
            cause = "rBE divides by a negative or tiny AlexNet difference, where worse predictions can score better"
            yield Finding("", cause, excerpt(weak), "Rank on BE.")

    def summary(self) -> str:
        return f"{self.rules.kind}: {excerpt(self.labels, 12)}"

    def write_perfect_submission(self, target: Path) -> None:
        target.mkdir(parents=True, exist_ok=True)
        for name, labels in self.labels.items():
            dataset = DATASETS[name]
            right = labels if dataset.thresholded else one_hot(labels, dataset.classes)
            # Scores of exactly 0 and 1 would be class labels.
            clean = np.where(right, 50.0, -1000.0) if self.rules.logits else np.where(right, 1 - 1e-12, 0.0)
            arrays: dict[str, Any] = dict.fromkeys(dataset.alexnet, np.tile(clean, (SEVERITIES, 1)))
            for seed in self.rules.seeds or (None,):
                np.savez_compressed(target / case_name(name, seed), clean=clean, **arrays)


def _aucs_left_out(records: Mapping[str, Record]) -> list[str]:
    """A mean over only the arrays that hold scores would pass for the whole one."""
    lacking = {
        "auc" if part == CLEAN else "auc_corrupted"
        for record in records.values()
        for part in record["errors"]
        if part not in record["aucs"]
    }
    return sorted(lacking)


def _run(case: str, record: Record, left_out: Collection[str]) -> Run:
    dataset = DATASETS[dataset_of(case)]
    parts = {"auc": [CLEAN], "auc_corrupted": list(dataset.alexnet)}
    aucs = {part: record["aucs"][part] for metric in parts if metric not in left_out for part in parts[metric]}
    return Run(dataset, record["errors"], aucs)


def _pictures(breakdowns: Mapping[str, Any]) -> dict[str, Any]:
    curves = {}
    for name, own in breakdowns.items():
        errors, dataset = [own["clean_error"], *own["by_severity"]["error"]], DATASETS[name]
        curves[name] = {
            "alexnet": [fmean(dataset.alexnet.values())] * len(errors),
            "alexnet clean": [dataset.alexnet_clean] * len(errors),
            "prediction": errors,
        }
    corruptions = sorted({corruption for name in breakdowns for corruption in DATASETS[name].alexnet})
    return {"corruptions": corruptions, "curves": curves}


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


def _label_notices(labels: Mapping[str, Array]) -> Iterator[Finding]:
    if resized := [name for name, array in labels.items() if len(array) != DATASETS[name].test_images]:
        cause = "labels differ in number from the official test set behind AlexNet's errors"
        yield Finding("", cause, excerpt(resized, 12))
    if partial := [name for name, array in labels.items() if not DATASETS[name].truth(array).has_auc.all()]:
        cause = "a class is absent from the labels, and is left out of balanced error and AUC"
        yield Finding("", cause, excerpt(partial))


def load(definition: Definition) -> MedMnistTask:
    folder, spec = definition.folder, definition.spec(MedMnistSpec)
    labels = labels_by_dataset(folder.data, spec.datasets)
    folder.require_cases(len(labels))
    if labels and (absent := [name for name in spec.datasets or () if name not in labels]):
        raise MissingDataError(f"Task {folder.id}: datasets names {excerpt(absent)}, whose labels are not there.")
    rules = MedMnistRules(
        **folder.common_rules(spec),
        images={name: len(array) for name, array in labels.items()},
        seeds=sorted(set(spec.seeds)) if spec.seeds else None,
        logits=spec.scores == "logits",
        require_auc=spec.needs_auc,
        check_corruptions=spec.check_corruptions,
    )
    return MedMnistTask(
        folder=folder,
        rules=rules,
        spec=spec,
        metrics=METRICS,
        notices=list(_label_notices(labels)),
        labels=labels,
        thresholds=_thresholds(spec, labels, folder.id),
    )
