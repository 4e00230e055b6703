"""A classification task: its scores on the whole set, on groups and on resamples."""

from __future__ import annotations

import csv
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from scanjudge.core.errors import BadFileError, ChallengeError, Finding, blame_ground_truth, excerpt
from scanjudge.core.types import Array
from scanjudge.execution.jobs import Job
from scanjudge.execution.runner import Runner
from scanjudge.io.folders import children
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.results.cases import CaseTable
from scanjudge.results.keys import FAILED_CASES, Key
from scanjudge.results.model import TaskResult
from scanjudge.tasks.base import Accepted, Context, Task
from scanjudge.tasks.classification.expected import TABLE_SUFFIXES
from scanjudge.tasks.classification.labels import ClassificationSpec, Scheme, scheme_of
from scanjudge.tasks.classification.metrics import OF_PROBABILITIES, Answers, of_plugin, scores_of
from scanjudge.tasks.classification.references import References, read_references
from scanjudge.tasks.classification.resampling import STORED, stored
from scanjudge.tasks.classification.rules import ALL_CASES, ClassificationRules
from scanjudge.tasks.classification.views import pictures
from scanjudge.tasks.kind import Definition
from scanjudge.tasks.metric import Metric
from scanjudge.tasks.rules import Files
from scanjudge.tasks.selection import Selection

_MANY_CASES, _FEWER_RESAMPLES = 50_000, 100


@dataclass(frozen=True, kw_only=True)
class ClassificationTask(Task):
    rules: ClassificationRules
    spec: ClassificationSpec
    selection: Selection
    references: References

    def _answers(self, probability: Array) -> Answers:
        """A case of NaN has failed: it is wrong in every column, with certainty, and as many classes off as can be."""
        scheme, positive, failed = self.references.scheme, self.references.positive, np.isnan(probability[0])
        probability = np.where(failed, ~positive, probability)
        called = probability >= self.spec.threshold
        if scheme.one_of_several:
            last = len(positive) - 1
            farthest = np.where(2 * positive.argmax(axis=0) < last, last, 0)
            called = scheme.marks(np.where(failed, farthest, probability.argmax(axis=0)))
        return Answers(scheme, positive.T, called.T, probability.T, failed if failed.any() else None)

    def _scores(self, answers: Answers, metrics: Sequence[Metric], weights: Array) -> dict[Key, float]:
        """Those that are defined for the cases that `weights` counts."""
        return {
            metric.score_key if part is None else metric.score_key.of_part(part): float(score[0])
            for metric in metrics
            for part, score in scores_of(metric, self.selection.settings_of(metric, ""), answers, weights[None]).items()
            if np.isfinite(score[0])
        }

    @cached_property
    def _defined_keys(self) -> list[Key]:
        """The references alone decide which scores exist, and each column's first case of either sort shows it."""
        positive, built_in = self.references.positive, [metric for metric in self.metrics if not metric.plugin]
        if self.rules.cases:
            reference = positive.T[np.union1d(positive.argmax(axis=1), positive.argmin(axis=1))]
        else:  # they will be mounted later, so any key may be asked for
            reference = np.eye(max(len(positive), 2), len(positive), dtype=bool)
        perfect = Answers(self.rules.scheme, reference, reference, reference.astype(float))
        return list(self._scores(perfect, built_in, np.ones(len(reference))))

    def score_keys(self) -> list[Key]:
        keys = [*super().score_keys(), *(key for key in self._defined_keys if key.part is not None)]
        return [*keys, FAILED_CASES] if self.spec.on_missing == "worst" else keys

    def changed_settings(self) -> list[str]:
        return [*super().changed_settings(), *self.selection.changed()]

    def _require_defined_scores(self) -> None:
        if undefined := [m.key for m in self.metrics if not m.plugin and m.score_key not in self._defined_keys]:
            raise ChallengeError(
                f"Task {self.rules.id} cannot have {excerpt(undefined)}: no label of its ground truth has both a "
                "positive and a negative case."
            )

    def first_pass(self, cases: Mapping[str, Files], context: Context) -> list[Job[Any]]:
        return [self.rules.reading(files, context.limits) for files in cases.values()]

    def score(self, accepted: Accepted, runner: Runner, context: Context) -> TaskResult:
        self._require_defined_scores()
        record, cases = accepted.records[ALL_CASES], self.references.cases
        probability = record["probability"]
        answers, failed = self._answers(probability), np.isnan(probability[0])
        notices, left_out = [Finding(*notice) for notice in record["notices"]], []
        wanting = [metric for metric in self.metrics if metric.name in OF_PROBABILITIES]
        if record["classes_only"] and wanting:
            left_out = wanting if self.spec.for_classes_alone == "leave_out" else []
            outcome = "left out" if left_out else "computed from probabilities of 0 and 1"
            cause = f"the submission holds classes only, so these were {outcome}: {excerpt(m.key for m in wanting)}"
            notices.append(Finding("", cause, fix="Send the model's probabilities."))
        metrics = [metric for metric in self.metrics if metric not in left_out]

        def group_scores(group: Sequence[str]) -> dict[str, float]:
            picks = np.array([self.references.places[case] for case in group], int)
            return self._by_name(answers.of_cases(picks), metrics)

        scores = self._by_name(answers, [metric for metric in metrics if not metric.plugin])
        for metric in metrics:
            if metric.plugin:
                settings = self.selection.settings_of(metric, "")
                scores[metric.key] = of_plugin(metric, settings, answers, np.ones(len(cases)))
        result = TaskResult(
            scores=scores,
            cases=CaseTable(failed=[cases[n] for n in np.flatnonzero(failed)]),
            settings=self.spec.scoring() | self.selection.stored() | {"mode": self.rules.scheme.mode},
            references={"labels": self._digest()},
            notices=notices,
            resampling={STORED: stored(answers, cases, failed)},
            left_out=[metric.name for metric in left_out],
            case_names=cases,
            score_subset=group_scores,
        )
        if context.report:
            result.pictures = pictures(answers, not record["classes_only"], result.settings["ece_bins"])
        return result

    def _by_name(self, answers: Answers, metrics: Sequence[Metric]) -> dict[str, float]:
        scores = self._scores(answers, metrics, np.ones(len(answers.reference)))
        failed = 0 if answers.failed is None else answers.failed.sum()
        return {key.name: score for key, score in scores.items()} | {FAILED_CASES.name: float(failed)}

    def _digest(self) -> str:
        labels = hashlib.sha256(np.packbits(self.references.positive).tobytes()).hexdigest()
        return fingerprint(self.references.cases, self.rules.scheme.columns, labels)

    def audit(self, runner: Runner, context: Context) -> list[Finding]:
        if not self.rules.cases:
            return []
        self._require_defined_scores()
        positive, findings = self.references.positive, []
        columns = zip(self.rules.scheme.columns, positive, strict=True)
        if one_sided := [name for name, column in columns if column.all() or not column.any()]:
            cause = "some labels or classes have no positive or no negative case, so AUROC leaves them out"
            findings.append(Finding("", cause, excerpt(one_sided)))
        lazy = self._answers(np.broadcast_to(positive.mean(axis=1, keepdims=True), positive.shape))
        scores = self._scores(
            lazy, [metric for metric in self.metrics if not metric.plugin], np.ones(positive.shape[1])
        )
        shown = excerpt((f"{key.name} {score:.4g}" for key, score in scores.items() if key.part is None), 12)
        cause = f"giving every case the prevalence would score {shown} in task {self.rules.id}"
        return [*findings, Finding("", cause)] if scores else findings

    def write_perfect_submission(self, target: Path) -> None:
        """Its probabilities stop just short of 0 and 1, which would be taken for classes."""
        probability = self.references.positive.T.clip(1e-9, 1 - 1e-9).tolist()
        rows = [(case, *row) for case, row in zip(self.references.cases, probability, strict=True)]
        target.mkdir(parents=True, exist_ok=True)
        with (target / "predictions.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("case", *self.rules.scheme.columns), *rows])


def is_labels_file(name: str) -> bool:
    return name.lower() in {stem + suffix for stem in ("labels", "ground_truth") for suffix in TABLE_SUFFIXES}


def _expected_scheme(spec: ClassificationSpec, mode: str | None) -> Scheme:
    labels = spec.labels or ["label"]
    if len(labels) > 1 or spec.classes:
        return scheme_of(labels, spec.classes or (), mode)
    return scheme_of(labels, ["0", "1"], None)


def _references(definition: Definition, spec: ClassificationSpec) -> References:
    folder = definition.folder
    tables = [path for path in children(folder.data) if is_labels_file(path.name)]
    folder.require_cases(len(tables))
    if not tables:  # it will be mounted later
        scheme = _expected_scheme(spec, folder.info.mode)
        return References(scheme, [], np.zeros((len(scheme.columns), 0), bool))
    with blame_ground_truth(tables[0].name):
        if len(tables) > 1:
            raise BadFileError("there is a second table of labels", tables[1].name, "Keep one.")
        data = Source.of(tables[0]).read_bytes(1 << 31)
        references = read_references(data, spec, folder.info.mode, is_new=folder.initialising or not folder.info.kind)
    references = references.only(None if folder.listed_cases is None else folder.select_cases(references.cases))
    folder.require_cases(len(references.cases))
    return references


def load(definition: Definition) -> ClassificationTask:
    spec = definition.spec(ClassificationSpec)
    references = _references(definition, spec)
    scheme = references.scheme
    usual = ["kappa", "accuracy"] if scheme.mode == "ordinal" else ["auroc", "f1", "balanced_accuracy"]
    selection = definition.select(spec.metrics or usual)
    for metric in selection.metrics:
        if metric.reduce:
            raise ChallengeError(f"The metric {metric.name} cannot have `reduce`: it is given all cases at once.")
    resamples = _FEWER_RESAMPLES if len(references.cases) > _MANY_CASES else Metric.resamples
    metrics = [replace(own, whole_set=True, resamples=min(own.resamples, resamples)) for own in selection.metrics]
    wanted = any(metric.name in OF_PROBABILITIES for metric in metrics)
    rules = ClassificationRules(
        **definition.folder.common_rules(spec),
        scheme=scheme,
        cases=references.cases,
        needs_probabilities=wanted and spec.for_classes_alone == "refuse",
    )
    return ClassificationTask(
        folder=definition.folder, rules=rules, spec=spec, metrics=metrics, selection=selection, references=references
    )
