"""Ranks entries, and says how far the ranking can be trusted."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scanjudge.contract.evidence import Evidence
from scanjudge.contract.offers import Additions, Gain, Leaderboard, Ranked
from scanjudge.core.errors import UsageError, excerpt
from scanjudge.engine.registry import built_in_kind_of
from scanjudge.engine.resample import STORED_SEED, Reducer, Resampling
from scanjudge.ranking.comparable import Results, read_entries, require_comparable, require_same_cases
from scanjudge.ranking.files import write_ranking
from scanjudge.ranking.methods import Judge, Standing
from scanjudge.ranking.model import Agreement, Ranking, Significance
from scanjudge.ranking.standings import Choice, Metrics, Standings, TaskKey, choose
from scanjudge.ranking.views import views_of
from scanjudge.results.entries import Entry
from scanjudge.results.keys import Key
from scanjudge.stats.intervals import FEWEST_CASES
from scanjudge.stats.ranks import kendall_tau

_FEW_CASES = 20


def rank(
    results: Results,
    metrics: Metrics = None,
    *,
    output: str | Path | None = None,
    method: str | None = None,
    alpha: float = 0.05,
    holm: bool = False,
    resamples: int | None = None,
    seed: int = 0,
    baseline: str | None = None,
    exclude_dataset: Collection[str] = (),
    tie_break: Sequence[str] = (),
    within: str | None = None,
    metric: Metrics = None,
) -> dict[str, Any]:
    """Returns what ranking.json holds.

    `results` are result folders, or map each entry's name to a folder or a `Result`.
    `metrics` are keys or patterns such as `Dice_*`, or map those to weights; several give the mean rank.
    Without them, the `ranking` of the task's settings applies. `metric` is the command's word for `metrics`.
    """
    if metrics is not None and metric is not None:
        raise UsageError("Give one of `metric` and `metrics`.")
    metrics = metric if metrics is None else metrics
    excluded = _listed(exclude_dataset)
    if not 0 < alpha < 0.5:
        raise UsageError(f"alpha must lie between 0 and 0.5, got {alpha}.")
    entries = read_entries(results)
    names = [entry.name for entry in entries]
    if baseline is not None and baseline not in names:
        raise UsageError(f"The baseline {baseline} is none of the entries: {excerpt(names, 30)}.")
    choice = choose(entries, metrics, method, _listed(tie_break), within)
    notices = [notice for task in choice.tasks for notice in require_comparable(entries, task)]
    resamples, seed, about_draws = _sized(entries[0], choice, resamples, seed)
    resamplings = {task: Resampling(entries, task, _reducers(entries, task), resamples, seed) for task in choice.tasks}
    for resampling in resamplings.values():
        require_same_cases(resampling)
    _check_exclusions(resamplings.values(), excluded)
    judge = Judge(choice.method, alpha, holm)
    standings = Standings(entries, resamplings, choice, judge, names.index(baseline) if baseline else None, excluded)
    ranking = _ranking(standings, resamples, seed, [*notices, *about_draws])
    if output is not None:
        write_ranking(Path(output), ranking, views_of(ranking, standings))
    return ranking.as_json()


def _listed(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _are_plain_means(entries: Sequence[Entry], task: str) -> bool:
    """Means over the same cases need none of their kind's code, whose kernels are slow to import."""
    results = [entry.tasks[task] for entry in entries]
    cases = results[0].cases.values.keys()
    return all(result.cases.values.keys() == cases and not result.whole_set_keys for result in results)


def _reducers(entries: Sequence[Entry], task: str) -> list[Reducer]:
    if _are_plain_means(entries, task):
        return [Reducer(Evidence.of(entry.tasks[task].cases)) for entry in entries]
    return [Reducer.restored(entry, task) for entry in entries]


def _sized(entry: Entry, choice: Choice, asked: int | None, seed: int) -> tuple[int, int, list[str]]:
    """As many resamples as the metrics ask for, the seed that any plug-in's draws were stored with, and notices."""
    in_use = [facts for ranked in choice.keys for facts in entry.tasks[ranked.task].facts_behind(ranked.key)]
    resamples = asked or min(facts.resamples for facts in in_use)
    if not any(facts.needs_stored_draws for facts in in_use):
        return resamples, seed, []
    of_tasks = [facts for task in choice.tasks for facts in entry.tasks[task].metrics.values()]
    stored = min(facts.resamples for facts in of_tasks if facts.needs_stored_draws)
    notice = (
        f"A plug-in's score of the whole set was resampled when the entries were scored, so this ranking "
        f"uses seed {STORED_SEED} and at most {stored} resamples."
    )
    return min(resamples, stored), STORED_SEED, [notice] if (asked or 0) > stored or seed != STORED_SEED else []


def _check_exclusions(resamplings: Iterable[Resampling], excluded: Collection[str]) -> None:
    """A dataset is a case that has keys of its own."""
    if not excluded:
        return
    datasets: set[str] = set()
    for resampling in resamplings:
        parts = {key.part for key in resampling.results[0].keys}
        datasets.update(case for case in resampling.reducers[0].evidence.cases if case in parts)
    if not set(excluded) < datasets:
        raise UsageError(
            f"Exclude some, not all, of the ranked task's datasets: {excerpt(sorted(datasets), 12) or 'none'}."
        )


def _ranking(standings: Standings, resamples: int, seed: int, notices: Sequence[str]) -> Ranking:
    choice, judge, overall = standings.choice, standings.judge, standings.overall()
    order, groups = overall.best_first(), standings.by_group()
    tests = {ranked.key.name: standings.significance(ranked) for ranked in choice.weights}
    additions = [_additions(standings, task, order.tolist()) for task in choice.tasks]
    of_kinds: dict[str, list[object]] = {}
    for addition in additions:
        for name, rows in addition.values.items():
            of_kinds.setdefault(name, []).extend(rows)
    return Ranking(
        method=choice.method,
        score=overall.title,
        metrics={ranked.key.name: "higher" if ranked.key.higher_is_better else "lower" for ranked in choice.weights},
        weights={ranked.key.name: weight for ranked, weight in choice.weights.items()},
        tie_break=[ranked.key.name for ranked in choice.tie_break],
        within=choice.within,
        resamples=resamples,
        seed=seed,
        alpha=judge.alpha,
        holm=judge.holm,
        baseline=None if standings.baseline is None else standings.entries[standings.baseline].name,
        excluded_datasets=sorted(standings.excluded),
        entries=standings.ranked_entries(overall, list(choice.weights)),
        groups=groups,
        kendall_tau=_agreement(overall),
        significance={name: Significance(test, p[np.ix_(order, order)].tolist()) for name, (test, p) in tests.items()},
        tables=[table for addition in additions for table in addition.tables],
        of_kinds=of_kinds,
        captions=[addition.caption for addition in additions if addition.caption],
        seed_sd={key: by_entry for addition in additions for key, by_entry in addition.seed_sd.items()},
        notices=[
            *choice.notices,
            *notices,
            *standings.uncounted(),
            *_cautions(standings, has_groups=bool(groups)),
            *(notice for addition in additions for notice in addition.notices),
        ],
    )


def _agreement(standing: Standing) -> Agreement | None:
    observed, drawn = standing.observed_and_drawn()
    if not len(drawn):
        return None
    tau = kendall_tau(observed, drawn)
    return Agreement(float(tau.mean()), np.quantile(tau, [0.025, 0.975]).tolist())


def _additions(standings: Standings, task: str, order: Sequence[int]) -> Additions:
    entries, baseline = standings.entries, standings.baseline
    kind = None if _are_plain_means(entries, task) else built_in_kind_of(entries[0].tasks[task])
    if kind is None:
        return Additions()

    def gain(entry: Entry, key: Key) -> Gain:
        assert baseline is not None
        pair = [[other.name for other in entries].index(entry.name), baseline]
        return Gain(*standings.resampling(task, key).resample(key, pair).gain(0, 1))

    in_order = [entries[n] for n in order]
    ranked = Ranked(task, in_order, None if baseline is None else entries[baseline], standings.excluded, gain)
    return kind.offer(Leaderboard).additions(ranked)


def _was_drawn_apart(entries: Sequence[Entry], ranked: TaskKey) -> bool:
    """Stored draws were seeded with the id that the task had then."""
    ids = {entry.stored_as.get(ranked.task) for entry in entries}
    in_use = entries[0].tasks[ranked.task].facts_behind(ranked.key)
    return len(ids) > 1 and any(facts.needs_stored_draws for facts in in_use)


def _cautions(standings: Standings, has_groups: bool) -> Iterator[str]:
    keys, first = list(standings.choice.weights), standings.entries[0]
    in_use = [facts for ranked in keys for facts in first.tasks[ranked.task].facts_behind(ranked.key)]
    yield from dict.fromkeys(facts.caveat for facts in in_use if facts.caveat)
    for task in dict.fromkeys(ranked.task for ranked in keys if _was_drawn_apart(standings.entries, ranked)):
        yield (
            f"The entries were scored under different ids of task {task}, so a plug-in's score of the whole set was "
            "resampled on other cases for each, and a lead looks less sure than it is. Set `id` in task.yaml, and "
            "score them again."
        )
    if failed := [f"{name} ({number})" for name, number in standings.failed_cases().items()]:
        yield f"Failed cases, which count against the entry: {excerpt(failed, 30)}."
    supports = [support for ranked in keys for support in standings.judged(ranked)[0].supports]
    fewest = min(support.cases for support in supports)
    if fewest < FEWEST_CASES:
        yield f"A score that rests on fewer than {FEWEST_CASES} cases or patients has no interval and no stable rank."
    elif fewest < _FEW_CASES:
        has_patients = any(standings.patients(task) for task in standings.choice.tasks)
        yield f"With {fewest} {'patients' if has_patients else 'cases'}, the intervals and tests are rough."
    if not has_groups and any(entry.tasks[key.task].compared_groups for entry in standings.entries for key in keys):
        yield "Groups are not ranked: that needs the keys of one task, and the same groups.csv for every entry."
