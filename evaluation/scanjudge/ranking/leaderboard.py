"""Ranks entries, and says how far the ranking can be trusted."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from scanjudge.core.errors import UsageError, excerpt
from scanjudge.ranking.choice import DEFAULT_METHOD, Choice, Metrics, choose
from scanjudge.ranking.comparable import read_entries, require_comparable
from scanjudge.ranking.methods import Judge
from scanjudge.ranking.model import Agreement, Ranking, Significance
from scanjudge.ranking.resampler import RESAMPLES, STORED_SEED, Resampler, is_stored
from scanjudge.ranking.standings import Standings, best_first
from scanjudge.ranking.writing import write_ranking
from scanjudge.results.model import ScoredTask
from scanjudge.stats.ranks import kendall_tau

_FEW_CASES = 20


def rank(
    results: Iterable[str | Path],
    metrics: Metrics = None,
    *,
    output: str | Path | None = None,
    method: str = DEFAULT_METHOD,
    alpha: float = 0.05,
    holm: bool = False,
    resamples: int | None = None,
    seed: int = 0,
    baseline: str | None = None,
    exclude_datasets: Collection[str] = (),
    tie_break: Sequence[str] = (),
    within: str | None = None,
    metric: Metrics = None,
    exclude_dataset: Collection[str] = (),
) -> dict[str, Any]:
    """Returns what ranking.json holds.

    `metrics` are keys or patterns such as `Dice_*`, or map those to weights; several give the mean rank.
    Without them, the `ranking` of the task's settings applies. `metric` and `exclude_dataset` are the command's
    words for `metrics` and `exclude_datasets`.
    """
    if (metrics is not None and metric is not None) or (exclude_datasets and exclude_dataset):
        raise UsageError("Give one of `metric` and `metrics`, and one of `exclude_dataset` and `exclude_datasets`.")
    metrics = metric if metrics is None else metrics
    excluded = _listed(exclude_datasets or exclude_dataset)
    if not 0 < alpha < 0.5:
        raise UsageError(f"alpha must lie between 0 and 0.5, got {alpha}.")
    entries = read_entries(results)
    names = [entry.name for entry in entries]
    if baseline is not None and baseline not in names:
        raise UsageError(f"The baseline {baseline} is none of the entries: {excerpt(names, 30)}.")
    choice = choose(entries, metrics, method, _listed(tie_break), within)
    resampler, notices = _sized(Resampler(entries, resamples or 0, seed, excluded), choice)
    for task in choice.tasks:
        kind = resampler.kind(task)
        notices += require_comparable(entries, task, kind.case_list if kind else _stored_cases)
    _check_exclusions(resampler, choice)
    standings = Standings(
        resampler, choice, Judge(choice.method, alpha, holm), names.index(baseline) if baseline else None
    )
    ranking = _ranking(standings, notices)
    if output is not None:
        write_ranking(Path(output), ranking)
    return ranking.as_json()


def _listed(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _stored_cases(task: ScoredTask) -> Collection[str]:
    return task.cases.values


def _sized(resampler: Resampler, choice: Choice) -> tuple[Resampler, list[str]]:
    """With as many resamples as the metrics ask for, and the seed that any plug-in's draws were stored with."""
    facts = [facts for own in choice.keys for facts in resampler.facts(own.task, own.key)]
    resamples, seed, notices = (
        resampler.resamples or min(RESAMPLES, *(own.resamples for own in facts)),
        resampler.seed,
        [],
    )
    if any(map(is_stored, facts)):
        metrics = [own for task in choice.tasks for own in resampler.entries[0].tasks[task].metrics.values()]
        stored = min(own.resamples for own in metrics if is_stored(own))
        if (resampler.resamples > stored) or seed != STORED_SEED:
            notices.append(
                f"A plug-in's score of the whole set was resampled when the entries were scored, so this ranking "
                f"uses seed {STORED_SEED} and at most {stored} resamples."
            )
        resamples, seed = min(resamples, stored), STORED_SEED
    return replace(resampler, resamples=resamples, seed=seed, _resamplings={}), notices


def _check_exclusions(resampler: Resampler, choice: Choice) -> None:
    tasks = [task for task in choice.tasks if (kind := resampler.kind(task)) and kind.can_exclude_parts]
    datasets = {key.part for task in tasks for key in resampler.entries[0].tasks[task].keys if key.part}
    if resampler.excluded_parts and not set(resampler.excluded_parts) < datasets:
        raise UsageError(
            f"Exclude some, not all, of the ranked task's datasets: {excerpt(sorted(datasets), 12) or 'none'}."
        )


def _ranking(standings: Standings, notices: Sequence[str]) -> Ranking:
    resampler, choice, judge = standings.resampler, standings.choice, standings.judge
    overall = standings.overall()
    order, tau = best_first(overall), kendall_tau(overall.ranks[0], overall.ranks[1:])
    tests = {own.key.name: judge.significance(standings.judged(own)[0]) for own in choice.weights}
    extras = [
        kind.ranking_extras(resampler.of(task), order.tolist(), standings.baseline)
        for task in choice.tasks
        if (kind := resampler.kind(task)) and kind.ranking_extras
    ]
    further: dict[str, list[Any]] = {}
    for name, rows in (item for own in extras for item in own.values.items()):
        further[name] = further.get(name, []) + list(rows)
    return Ranking(
        method=choice.method,
        score=overall.title,
        metrics={own.key.name: "higher" if own.key.higher_is_better else "lower" for own in choice.weights},
        weights={own.key.name: weight for own, weight in choice.weights.items()},
        tie_break=[own.key.name for own in choice.tie_break],
        within=choice.within,
        resamples=resampler.resamples,
        seed=resampler.seed,
        alpha=judge.alpha,
        holm=judge.holm,
        baseline=None if standings.baseline is None else resampler.entries[standings.baseline].name,
        excluded_datasets=sorted(resampler.excluded_parts),
        entries=standings.entries(overall, list(choice.weights)),
        groups=standings.by_group(),
        kendall_tau=Agreement(float(tau.mean()), np.quantile(tau, [0.025, 0.975]).tolist()),
        significance={name: Significance(test, p[np.ix_(order, order)].tolist()) for name, (test, p) in tests.items()},
        tables=[table for own in extras for table in own.tables],
        further=further,
        notices=[*choice.notices, *notices, *_cautions(standings), *(n for own in extras for n in own.notices)],
    )


def _cautions(standings: Standings) -> Iterator[str]:
    resampler, keys = standings.resampler, list(standings.choice.weights)
    yield from dict.fromkeys(
        facts.caveat for own in keys for facts in resampler.facts(own.task, own.key) if facts.caveat
    )
    scores = {own: standings.judged(own)[0] for own in keys}
    if (fewest := min(score.cases for score in scores.values())) < _FEW_CASES:
        yield f"With {fewest} cases, the intervals and tests are rough."
    corrected = [
        own.key.name
        for own, score in scores.items()
        if not np.allclose(score.observed, resampler.of(own.task).observed(own.key)) and not resampler.excluded_parts
    ]
    if corrected:
        yield (
            f"{excerpt(corrected)}: computed again from the cases. Release 0.1 counted a case with nothing to score "
            "as perfect, and it is now left out."
        )
    if not standings.by_group() and any(e.tasks[own.task].groups for e in resampler.entries for own in keys):
        yield "Groups are not ranked: that needs the keys of one task, and the same groups.csv for every entry."
