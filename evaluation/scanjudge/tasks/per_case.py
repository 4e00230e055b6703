"""The per-case loop that kinds share: read one case, give each of its parts to each metric, and reduce."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from scanjudge.core.errors import Finding, PluginError, excerpt
from scanjudge.core.limits import Limits
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.execution.runner import Runner
from scanjudge.io.records import fingerprint
from scanjudge.results.cases import CaseTable, PartTerms, PartValues
from scanjudge.results.keys import FAILED, FAILED_CASES, Key
from scanjudge.results.model import TaskResult
from scanjudge.tasks.base import Accepted, Context, Task
from scanjudge.tasks.metric import LEFT_OUT, THE_SET, is_shipped
from scanjudge.tasks.resampling import score_if_defined
from scanjudge.tasks.rules import Files
from scanjudge.tasks.selection import Selection

EMPTY = "empty"  # the stand-in that every kind has: a failed case is scored as this prediction
_TRIED_CASES = 5  # for the other stand-ins, which can be slow to score


@dataclass(frozen=True)
class Case:
    """Without prediction files, `stand_in` names the prediction to make up."""

    name: str
    reference: Files
    prediction: Files
    limits: Limits
    stand_in: str = ""
    failed: bool = False  # no part may then be left out for being empty


@dataclass(frozen=True)
class Comparison:
    """A case that has been read. `subjects` pairs each part's name, or `WHOLE`, with what the metrics are given."""

    subjects: Iterable[tuple[str, Any]]
    digest: str  # of the ground truth: `rank` refuses results whose digests differ
    notices: Sequence[str] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)  # JSON values for `finish`, read once `subjects` has ended
    left_out: Callable[[Any], Collection[str]] = lambda subject: ()  # the metrics that do not count for a subject


Compare = Callable[[Case], Comparison]


@dataclass(frozen=True)
class MeasuredCase:
    values: PartValues
    terms: PartTerms
    digest: str
    notices: list[str]
    facts: dict[str, Any]


@dataclass(frozen=True)
class _Work:
    case: Case
    compare: Compare
    selection: Selection


def measure(job: Job[_Work], _: Runtime) -> Record:
    case, selection = job.plan.case, job.plan.selection
    comparison = job.plan.compare(case)
    values: PartValues = {}
    terms: PartTerms = {}
    for part, subject in comparison.subjects:
        found: dict[str, Any] = {}
        further: dict[str, float] = {}
        metrics, left_out = selection.metrics_of(part), comparison.left_out(subject)
        for metric in metrics:
            settings = selection.settings_of(metric, part)
            counts = metric.name not in left_out
            found[metric.name] = metric.value(case.name, subject, settings, case.failed) if counts else LEFT_OUT
            if not case.failed:
                further |= metric.further_values(case.name, subject, settings)
        counted = [metric for metric in metrics if found[metric.name] is not LEFT_OUT]
        further = {name: value for name, value in further.items() if name not in found}
        values[part] = {metric.name: found[metric.name] for metric in counted if not metric.reduce} | further
        if own_terms := {metric.name: found[metric.name] for metric in counted if metric.reduce}:
            terms[part] = own_terms
    return vars(MeasuredCase(values, terms, comparison.digest, list(comparison.notices), dict(comparison.facts)))


@dataclass(frozen=True, kw_only=True)
class CaseTask(Task):
    """A task whose cases are scored one at a time. A kind supplies `comparer`, and gets all the rest."""

    selection: Selection
    references: Mapping[str, Files]  # every file of the ground truth that a case's values depend on
    parts: Sequence[str] = ()
    stand_ins: Sequence[str] = (EMPTY,)  # lazy submissions, whose scores the organiser is told

    @abstractmethod
    def comparer(self, case: str) -> Compare:
        """It is sent to a worker, and its `repr` goes into the cache key: use a frozen dataclass with `__call__`."""

    def memory_bytes(self, case: str) -> int:
        return 1 << 29

    def finish(
        self, result: TaskResult, measured: Mapping[str, MeasuredCase], accepted: Accepted, context: Context
    ) -> None:
        """Add the kind's own extras, notices and pictures to `result`."""

    def score_keys(self) -> list[Key]:
        keys = self.selection.keys(self.parts)
        return [*keys, FAILED_CASES] if self.spec.on_missing == "worst" else keys

    def changed_settings(self) -> list[str]:
        return [*super().changed_settings(), *self.selection.changed()]

    def _job(self, case: Case) -> Job[Any]:
        work = _Work(case, self.comparer(case.name), self.selection)
        # The name counts, since a metric may use it.
        key = fingerprint(case.name, case.stand_in, case.failed, repr(work.compare), self._settings_key)
        files = (*case.reference, *case.prediction)
        return Job(measure, case.name, files, work, key, limits=case.limits, memory_bytes=self.memory_bytes(case.name))

    @cached_property
    def _settings_key(self) -> str:
        return fingerprint([metric.name for metric in self.metrics], self.selection.stored())

    def first_pass(self, cases: Mapping[str, Files], context: Context) -> list[Job[Any]]:
        return [self._job(Case(name, self.references[name], files, context.limits)) for name, files in cases.items()]

    def _stand_in_jobs(self, names: Iterable[str], stand_in: str, limits: Limits, failed: bool) -> list[Job[Any]]:
        return [self._job(Case(name, self.references[name], (), limits, stand_in, failed)) for name in names]

    def score(self, accepted: Accepted, runner: Runner, context: Context) -> TaskResult:
        failed = [case for case in self.references if case not in accepted.records]
        jobs = self._stand_in_jobs(failed, EMPTY, context.limits, failed=True)
        records = {**accepted.records, **runner.records(jobs, "Giving the worst values")}
        measured = {case: MeasuredCase(**records[case]) for case in self.references}
        table = _table(measured, failed)
        result = TaskResult(
            scores=self._scores(table),
            cases=table,
            settings=self.spec.scoring() | self.selection.stored(),
            references={case: own.digest for case, own in measured.items()},
            notices=[Finding(case, notice) for case, own in measured.items() for notice in own.notices],
            score_subset=partial(self._subset_scores, table),
        )
        self.finish(result, measured, accepted, context)
        self._drop_declined_keys(result)
        return result

    def _drop_declined_keys(self, result: TaskResult) -> None:
        """A plug-in may leave a case out for what its prediction lacks, so leaving all out is no sign of merit."""
        rows = [
            (part, {*values, *result.cases.terms.get(case, {}).get(part, ())})
            for case, parts in result.cases.values.items()
            for part, values in parts.items()
        ]
        # Our own metrics leave out only what is empty on both sides.
        foreign = [metric for metric in self.metrics if metric.plugin and not is_shipped(metric.plugin)]
        plugin_of = {metric.name: metric.plugin for metric in foreign if metric.name not in result.left_out}
        declined = []
        for key in self.selection.keys(self.parts):
            if key.metric not in plugin_of or key.name in result.left_out_keys:
                continue
            counted = [key.metric in names for part, names in rows if key.part in (None, part)]
            if any(counted) or not counted:
                continue
            if key.part is None:
                cause = f"the metric {key.metric} of {plugin_of[key.metric]} left every case out, so it has no score"
                raise PluginError(Finding(THE_SET, cause))
            declined.append(key.name)
        if declined:
            result.left_out_keys = [*result.left_out_keys, *declined]
            result.private_notices.append(Finding("", "keys that no case counts for are left out", excerpt(declined)))

    def _scores(self, table: CaseTable) -> dict[str, float]:
        by_name, cases, scores = {metric.name: metric for metric in self.metrics}, list(table.values), {}
        for key in self.selection.keys(self.parts):
            metric = by_name[key.metric]
            score = metric.reduced(table.terms_by_part(key, cases)) if metric.reduce else table.mean_of(key, cases)
            score = metric.best if score is None else score  # neither side had anything to score
            if score is not None:
                scores[key.name] = score
        return scores | {FAILED_CASES.name: len(table.failed)}

    def _subset_scores(self, table: CaseTable, cases: Sequence[str]) -> dict[str, float]:
        by_name, scores = {metric.name: metric for metric in self.metrics}, {}
        for key in self.score_keys():
            if key.metric != FAILED and by_name[key.metric].reduce:
                scores[key.name] = score_if_defined(by_name[key.metric], table.terms_by_part(key, cases))
            else:
                scores[key.name] = table.mean_of(key, cases)
        return {name: score for name, score in scores.items() if score is not None}

    def review_references(self, measured: Mapping[str, MeasuredCase]) -> list[Finding]:
        """What the organiser should know, from an empty submission's results: above all, which setting to change."""
        return []

    def audit(self, runner: Runner, context: Context) -> list[Finding]:
        findings, names = [], list(self.references)
        for stand_in in self.stand_ins if names else ():
            tried = names if stand_in == EMPTY else _spread_out(names)
            jobs = self._stand_in_jobs(tried, stand_in, context.limits, failed=False)
            records = runner.records(jobs, f"Scoring an {stand_in} submission")
            measured = {case: MeasuredCase(**record) for case, record in records.items()}
            scores = self._scores(_table(measured, ()))
            shown = excerpt((f"{m.key} {scores[m.key]:.4g}" for m in self.metrics if m.key in scores), 12)
            where = f"task {self.rules.id}" + (f", on {len(tried)} of its cases" if len(tried) < len(names) else "")
            cause = f"an {stand_in} submission would score {shown} in {where}"
            findings.append(Finding("", cause))
            if stand_in == EMPTY:
                findings += self.review_references(measured)
        return findings


def _table(measured: Mapping[str, MeasuredCase], failed: Sequence[str]) -> CaseTable:
    terms = {case: own.terms for case, own in measured.items() if own.terms}
    return CaseTable({case: own.values for case, own in measured.items()}, terms, failed)


def _spread_out(names: Sequence[str]) -> list[str]:
    return [names[n] for n in np.unique(np.linspace(0, len(names) - 1, _TRIED_CASES).round().astype(int))]
