"""From a submission's measured cases to a task's result: its scores, those of its groups, and how sure they are."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from scanjudge.contract.evidence import Evidence
from scanjudge.contract.kind import Kind
from scanjudge.contract.metric import THE_SET, UndefinedScoreError
from scanjudge.contract.rules import Assignment, Files
from scanjudge.contract.task import EMPTY, AnyScoring, Context, Gathered, Scoring
from scanjudge.core.errors import Finding, PluginError, excerpt
from scanjudge.core.schema import changed_paths
from scanjudge.core.types import Array, Record
from scanjudge.engine.derived import left_out_groups, with_derived
from scanjudge.engine.load import LoadedTask
from scanjudge.engine.measure import matched_regions, measured_case, penalised_cases
from scanjudge.engine.registry import is_built_in
from scanjudge.engine.resample import STORED_DRAWS, STORED_SEED, Reducer, Resampled, Resampling
from scanjudge.engine.run_time import RunTimes
from scanjudge.io.records import fingerprint
from scanjudge.results.cases import WHOLE, CaseTable
from scanjudge.results.derived import GroupKey, WeightedKey
from scanjudge.results.entries import Entry, NotStoredError
from scanjudge.results.keys import FAILED, TIMED, Key, RankingRule, matching
from scanjudge.results.model import SUBSET, Group, Provenance, ScoredTask


@dataclass(frozen=True)
class Scored:
    """A task's result, with all that it was made from."""

    loaded: LoadedTask
    scoring: AnyScoring
    gathered: Gathered
    reducer: Reducer
    result: ScoredTask


def score(
    loaded: LoadedTask, context: Context, sent: Assignment, records: Mapping[str, Record], times: RunTimes | None = None
) -> Scored:
    """`records` are the outcomes of measuring what was sent. Under `on_missing: worst`, any other case has failed."""
    task = loaded.task
    measured = {task.rules.place.case_of(name) for name in records}
    failed = [case for case in task.references if case not in measured and task.rules.on_missing == "worst"]
    stand_ins = [task.case(case, (), context.limits, EMPTY, failed=True) for case in failed]
    records = {**records, **context.runner.records(loaded.method.jobs(stand_ins), "Giving the worst values")}
    scoring, gathered, reducer = gather(loaded, context, sent.cases, records, failed)
    failures = [problem for problems in sent.failed.values() for problem in problems]
    worst = [replace(problem, cause=f"given the worst values: {problem.cause}") for problem in failures]
    gathered.notices[:0] = [*sent.notices, *worst]
    if task.spec.run_time:
        reducer = _timed(loaded, gathered, reducer, times)
    return Scored(loaded, scoring, gathered, reducer, _result(loaded, scoring, gathered, reducer))


def gather(
    loaded: LoadedTask,
    context: Context,
    files: Mapping[str, Files],
    records: Mapping[str, Record],
    failed: Sequence[str] = (),
) -> tuple[AnyScoring, Gathered, Reducer]:
    task = loaded.task
    measured = {name: measured_case(records[name]) for name in sorted(records)}
    terms = {name: case.terms for name, case in measured.items() if case.terms}
    gathered = Gathered(
        table=CaseTable({name: case.values for name, case in measured.items()}, terms, failed),
        settings=task.spec.scoring() | task.selection.stored(),
        references={name: case.digest for name, case in measured.items()},
        notices=[notice for case in measured.values() for notice in case.notices],
    )
    scoring = Scoring(task, context, files, measured)
    loaded.kind.gather(scoring, gathered)
    metrics = {metric.name: metric for metric in task.metrics}
    settings = {name: task.selection.settings_of(metric, WHOLE) for name, metric in metrics.items()}
    return scoring, gathered, Reducer(gathered.evidence or Evidence.of(gathered.table), metrics, settings)


def not_entered(loaded: LoadedTask) -> ScoredTask:
    return ScoredTask(loaded.id, loaded.kind.name, entered=False, notices=["this task was not entered."])


def _result(loaded: LoadedTask, scoring: AnyScoring, gathered: Gathered, reducer: Reducer) -> ScoredTask:
    task = loaded.task
    absent = {loaded.prefix + name for name in gathered.left_out_keys}
    keys = [key for key in loaded.keys if key.metric not in gathered.left_out and key.name not in absent]
    measured = [key for key in keys if key.name not in loaded.derived]
    scores = {key.name: _headline(key, reducer, loaded.kind) for key in measured}
    if declined := [name for name, value in scores.items() if math.isnan(value)]:
        absent.update(declined)
        cause = "keys that no case counts for are left out"
        gathered.private_notices.append(Finding.general(cause, excerpt(declined)))
    groups = [_scored_group(group, measured, reducer, loaded) for group in loaded.groups]
    counted_groups = [counted for _, counted in groups]
    scores = with_derived(scores, loaded.derived, loaded.keys, counted_groups)
    derived = {name: rule for name, rule in loaded.derived.items() if name in scores}
    across = {name: rule for name, rule in loaded.derived.items() if isinstance(rule, GroupKey)}
    if lacking := [name for name in across if name not in scores]:
        absent.update(lacking)
        cause = "keys across groups are left out where no group has that score"
        gathered.notices.append(Finding.general(cause, excerpt(lacking)))
    gathered.private_notices += left_out_groups(
        {name: across[name] for name in across if name in scores}, counted_groups
    )
    if across:  # so that `rank` refuses results of other groups
        columns = {rule.over for rule in across.values()}
        gathered.settings["groups"] = fingerprint(sorted(g.cases for g in loaded.groups if g.column in columns))
    keys = [key for key in keys if key.name in scores]
    notices = [*loaded.notices, *gathered.notices, *gathered.private_notices]
    provenance = Provenance(
        settings=gathered.settings,
        weights=gathered.weight_files,
        references=gathered.references,
        plugins={plugin.name: plugin.sha256 for plugin in loaded.plugins_used},
        kind_from_plugin=not is_built_in(loaded.kind),
        bundles=task.folder.files.bundle_versions(),
        changed=[*changed_paths(task.spec), *task.selection.changed()],
    )
    subset = {"cases": list(task.rules.cases), "left_out": len(task.rules.left_out)}
    return ScoredTask(
        id=loaded.id,
        kind=loaded.kind.name,
        keys=keys,
        scores={key.name: scores[key.name] for key in keys},
        metrics={metric.name: metric.facts for metric in task.metrics},
        cases=gathered.table,
        groups=[shown for shown, _ in groups],
        patient_column=loaded.patient_column,
        weighted={name: rule for name, rule in derived.items() if isinstance(rule, WeightedKey)},
        across={name: rule for name, rule in across.items() if name in scores},
        ranking=_ranking(loaded, absent),
        provenance=provenance,
        notices=[str(notice) for notice in notices],
        extras=gathered.extras | ({SUBSET: subset} if task.rules.left_out else {}),
        penalised=penalised_cases(scoring.measured, keys),
        records=gathered.records,
        matched=matched_regions(scoring.measured) if loaded.method.has_object_table else None,
    )


def _headline(key: Key, reducer: Reducer, kind: Kind) -> float:
    """NaN only for a part that a plug-in left out in every case, since that is no sign of merit."""
    value = reducer.score(key)
    if key.metric not in reducer.metrics:  # such as the number of failed cases
        return value
    metric, table = reducer.metrics[key.metric], reducer.evidence.table
    if math.isfinite(value):
        return metric.within_best(THE_SET, value)
    if metric.measure and not table.counts(key):
        had_subjects = any(key.part is None or key.part in parts for parts in table.values.values() if parts)
        # Our own kinds and metrics leave out only what is empty on both sides.
        if metric.is_users and (had_subjects or not is_built_in(kind)):
            if key.part is not None:
                return math.nan
            cause = f"the metric {metric.name} of {metric.plugin} left every case out, so it has no score"
            raise PluginError(Finding(THE_SET, cause))
        if metric.best is not None:
            return metric.best
    raise UndefinedScoreError(f"{key.name} could not be computed, so nothing was scored.")


def _scored_group(group: Group, keys: Sequence[Key], reducer: Reducer, loaded: LoadedTask) -> tuple[Group, Group]:
    """With all its scores, and with those that rest on any of its cases, as a recall without positives does not."""
    of_group, scores, supported = reducer.among(group.cases), {}, {}
    for key in keys:
        # What works on all cases can fail on some of them, such as those of one class.
        with suppress(PluginError, UndefinedScoreError, NotStoredError):
            scores[key.name] = of_group.score(key)
            if of_group.has_cases_for(key):
                supported[key.name] = scores[key.name]
    shown, counted = (with_derived(each, loaded.derived, loaded.keys) for each in (scores, supported))
    return replace(group, scores=shown), replace(group, scores=counted)


def _timed(loaded: LoadedTask, gathered: Gathered, reducer: Reducer, times: RunTimes | None) -> Reducer:
    """With each case's run time, or else without that key."""
    task = loaded.task
    seconds = times and times.by_case(list(task.rules.cases), gathered.table.failed, task.spec.run_time_limit_s)
    if not seconds:
        gathered.left_out = [*gathered.left_out, TIMED]
        cause = "RunTime is left out, as the platform did not say how long the algorithm ran on every case"
        gathered.notices.append(Finding.general(cause))
        return reducer
    gathered.table = replace(gathered.table, seconds=seconds)
    evidence = replace(reducer.evidence, table=replace(reducer.evidence.table, seconds=seconds))
    return replace(reducer, evidence=evidence)


def _ranking(loaded: LoadedTask, absent: Collection[str]) -> RankingRule | None:
    """The task's rule, with each pattern replaced by the keys that it stands for."""
    rule: RankingRule | None = loaded.task.spec.ranking
    if rule is None:
        return None

    def names(pattern: str) -> Sequence[str]:
        fitting = [key.name for key in matching(loaded.prefix + pattern, loaded.keys)]
        return [name for name in fitting if name not in absent] or fitting

    metrics = {name: weight for pattern, weight in rule.metrics.items() for name in names(pattern)}
    tie_break = [name for pattern in rule.tie_break for name in names(pattern)]
    return rule.model_copy(update={"metrics": metrics, "tie_break": tie_break})


@dataclass(frozen=True)
class Uncertainty:
    scored: Scored
    _resamplings: dict[int, Resampling] = field(default_factory=dict, init=False)

    def _resampling(self, resamples: int, group: Group | None) -> Resampling:
        result = self.scored.result
        if resamples not in self._resamplings:
            entry = Entry("this run", None, {result.id: result})
            self._resamplings[resamples] = Resampling([entry], result.id, [self.scored.reducer], resamples, STORED_SEED)
        return self._resamplings[resamples].of_group(group)

    def of(self, key: Key, group: Group | None = None) -> Resampled | None:
        """None if what it takes was not kept."""
        resamples = min(facts.resamples for facts in self.scored.result.facts_behind(key))
        try:
            return self._resampling(resamples, group).resample(key)
        except NotStoredError:
            return None

    def stored_draws(self) -> dict[str, Record]:
        """The resampling record that stands in for the code of plug-ins, if any has a score of the whole set."""
        result = self.scored.result
        keys = [key for key in result.keys if result.facts(key).needs_stored_draws]
        if not keys:
            return {}
        resamples = min(result.facts(key).resamples for key in keys)
        record: Record = {}
        for group in [None, *result.compared_groups]:
            record |= self._resampling(resamples, group).stored_draws(keys)
        return {STORED_DRAWS: record}

    def spread(self) -> dict[str, float]:
        """Each key's standard deviation: over the cases for a mean, and over resamples for a score of the whole set."""
        spread, by_case = {}, self._by_case()
        for key in self.scored.result.keys:
            if key in by_case:
                spread[key.name] = _standard_deviation(np.array(list(by_case[key].values())))
            elif key.metric != FAILED and (resampled := self.of(key)):
                values = resampled.by_case.values[0] if resampled.by_case else resampled.draws[:, 0]
                if not np.isnan(values).all():
                    spread[key.name] = _standard_deviation(values[~np.isnan(values)])
        return spread

    def per_case(self) -> dict[str, dict[str, float]]:
        """Case -> key -> value, for the keys that are means over cases."""
        per_case: dict[str, dict[str, float]] = {}
        for key, values in self._by_case().items():
            for case, value in values.items():
                per_case.setdefault(case, {})[key.name] = value
        return per_case

    def _by_case(self) -> dict[Key, dict[str, float]]:
        columns = self.scored.result.columns()
        return {
            key: {case: value for case, value in column.items() if value is not None} for key, column in columns.items()
        }


def _standard_deviation(values: Array) -> float:
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
