"""Completes what a task hands back: prefixes, weighted keys, the scores of groups, and provenance."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

from scanjudge.core.errors import Finding, ScanjudgeError
from scanjudge.results.keys import matching
from scanjudge.results.model import Group, Provenance, ScoredTask, TaskResult
from scanjudge.results.ranking_rule import RankingRule
from scanjudge.tasks.challenge import LoadedTask


def not_entered(loaded: LoadedTask) -> ScoredTask:
    return ScoredTask(
        loaded.id, loaded.kind.name, entered=False, notices=[str(Finding("", "this task was not entered"))]
    )


def completed(loaded: LoadedTask, result: TaskResult) -> ScoredTask:
    task, prefix = loaded.task, loaded.prefix
    scores = _final_scores(loaded, result.scores)
    absent = {prefix + name for name in result.left_out_keys}
    lacking = absent | {key.name for key in loaded.keys if key.metric in result.left_out}
    weighted = {
        prefix + name: own.model_copy(update={"weights": {prefix + key: w for key, w in own.weights.items()}})
        for name, own in task.spec.weighted_keys.items()
    }
    lacking |= {name for name, own in weighted.items() if lacking & own.weights.keys()}
    keys = [key for key in loaded.keys if key.name not in lacking]
    for key in keys:
        if not math.isfinite(scores.get(key.name, math.nan)):
            raise ScanjudgeError(f"{key.name} could not be computed, so nothing was scored.")
    notices = [*loaded.notices, *result.notices, *result.private_notices]
    if loaded.groups.columns and result.score_subset is None:
        notices.append(Finding("", f"groups.csv was not used: a {loaded.kind.name} task has no scores by group"))
    provenance = Provenance(
        settings=result.settings,
        weights=result.weights,
        references=result.references,
        plugins={plugin.name: plugin.sha256 for plugin in loaded.plugins_used},
        bundles=task.folder.files.bundle_versions(),
        changed=task.changed_settings(),
    )
    return ScoredTask(
        id=loaded.id,
        kind=loaded.kind.name,
        keys=keys,
        scores={key.name: scores[key.name] for key in keys},
        metrics={metric.name: metric.facts for metric in task.metrics},
        cases=result.cases,
        groups=_groups(loaded, result, lacking),
        weighted={name: own for name, own in weighted.items() if name not in lacking},
        ranking=_ranking(loaded, absent),
        provenance=provenance,
        notices=[str(notice) for notice in notices],
        extras=result.extras,
    )


def _final_scores(loaded: LoadedTask, scores: Mapping[str, float]) -> dict[str, float]:
    scores = dict(scores)
    for name, own in loaded.task.spec.weighted_keys.items():
        if own.weights.keys() <= scores.keys():
            scores[name] = own.offset + math.fsum(weight * scores[key] for key, weight in own.weights.items())
    names = {key.name for key in loaded.keys}
    return {loaded.prefix + name: float(score) for name, score in scores.items() if loaded.prefix + name in names}


def _groups(loaded: LoadedTask, result: TaskResult, lacking: Collection[str]) -> list[Group]:
    if result.score_subset is None:
        return []
    groups = []
    for column, name, cases in loaded.groups.members(result.case_names or list(result.cases.values)):
        scores = _final_scores(loaded, result.score_subset(cases))
        groups.append(Group(column, name, cases, {key: score for key, score in scores.items() if key not in lacking}))
    return groups


def _ranking(loaded: LoadedTask, absent: Collection[str]) -> RankingRule | None:
    """The task's rule, with each pattern replaced by the keys that it stands for."""
    rule = loaded.task.spec.ranking
    if rule is None:
        return None

    def names(pattern: str) -> Sequence[str]:
        fitting = [key.name for key in matching(loaded.prefix + pattern, loaded.keys)]
        return [name for name in fitting if name not in absent] or fitting

    metrics = {name: weight for pattern, weight in rule.metrics.items() for name in names(pattern)}
    tie_break = [name for pattern in rule.tie_break for name in names(pattern)]
    return rule.model_copy(update={"metrics": metrics, "tie_break": tie_break})
