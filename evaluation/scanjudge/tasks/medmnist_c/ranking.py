"""The paper's tables in a ranking: the entries against clean error, BE, rBE and category, and the gains in AUC."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import fmean

from scanjudge.core.errors import excerpt
from scanjudge.results.keys import Key
from scanjudge.results.model import ScoredTask
from scanjudge.tasks.kind import RankingExtras, Table
from scanjudge.tasks.medmnist_c.datasets import CATEGORIES
from scanjudge.tasks.medmnist_c.resampling import resample
from scanjudge.tasks.medmnist_c.rules import dataset_of
from scanjudge.tasks.resampling import Resampling

Cell = str | float | None


def datasets_of(task: ScoredTask) -> Collection[str]:
    """What entries must share. Their seeds may differ: a seed only names a run."""
    return set(map(dataset_of, task.cases.values))


def _seeds(task: ScoredTask) -> int:
    return len(task.cases.values) // len(datasets_of(task))


def ranking_extras(resampling: Resampling, order: Sequence[int], baseline: int | None) -> RankingExtras:
    seeds = {resampling.entries[n].name: _seeds(resampling.results[n]) for n in order}
    notices = []
    if len(set(seeds.values())) > 1:
        numbers = excerpt((f"{name} {number}" for name, number in seeds.items()), 30)
        notices.append(
            f"The entries are means over different numbers of seeds: {numbers}. The intervals come from resampling "
            "images, and do not show how much another seed would change."
        )
    gains = RankingExtras() if baseline is None else _auc_gains(resampling, order, baseline)
    tables = [_main_table(resampling, order, baseline), *gains.tables]
    return RankingExtras(tables, gains.values, [*notices, *gains.notices])


def _file_name(resampling: Resampling, name: str) -> str:
    """With the prefix of the task's keys, which it has beside another task of its kind."""
    be = next(key for key in resampling.results[0].keys if key.metric == "be" and key.part is None)
    return be.name.removesuffix("BE") + name


def _main_table(resampling: Resampling, order: Sequence[int], baseline: int | None) -> Table:
    """Each cell is a mean over seeds, then over datasets. A category's is over the datasets that have it."""
    datasets = sorted(set(datasets_of(resampling.results[0])).difference(resampling.excluded_parts))

    def score(task: ScoredTask, metric: str) -> float | None:
        scores = [task.scores[key.name] for key in task.keys if key.metric == metric and key.part in datasets]
        return fmean(scores) if scores else None

    def row(n: int) -> dict[str, Cell]:
        task = resampling.results[n]
        breakdowns = [task.extras["datasets"][name] for name in datasets]
        cells: dict[str, Cell] = {
            "entry": resampling.entries[n].name,
            "seeds": _seeds(task),
            "clean error": fmean(own["clean_error"] for own in breakdowns),
            "BE": score(task, "be"),
            "rBE": score(task, "rbe"),
        }
        for category in CATEGORIES:
            if values := [own["by_category"][category]["be"] for own in breakdowns if category in own["by_category"]]:
                cells[f"BE {category}"] = fmean(values)
        cells["AUC_corrupted"] = auc = score(task, "auc_corrupted")
        if baseline is not None:
            of_baseline = score(resampling.results[baseline], "auc_corrupted")
            cells["AUC gain"] = None if auc is None or of_baseline is None else auc - of_baseline
        return cells

    rows = [row(n) for n in order]
    title = f"MedMNIST-C: means over the seeds and {excerpt(datasets, 3)}"
    return Table(_file_name(resampling, "robustness"), title, list(rows[0]), [list(own.values()) for own in rows])


def _auc_keys(task: ScoredTask) -> list[Key]:
    keys = [key for key in task.keys if key.metric in ("auc", "auc_corrupted")]
    return sorted(keys, key=lambda key: (key.metric == "auc", key.part is None))


def _auc_gains(resampling: Resampling, order: Sequence[int], baseline: int) -> RankingExtras:
    """The augmentation table: by dataset and overall, for the entries that have the baseline's AUCs."""
    keys, name = _auc_keys(resampling.results[baseline]), resampling.entries[baseline].name
    rivals = [n for n in order if n != baseline and keys and set(keys) <= set(resampling.results[n].keys)]
    notices = []
    if lacking := [resampling.entries[n].name for n in order if n != baseline and n not in rivals]:
        notices.append(f"{excerpt(lacking)}: no AUC gain over {name}, because class labels have no AUC.")
        resampling = replace(resampling, entries=[resampling.entries[n] for n in (baseline, *rivals)], memo={})
        baseline, rivals = 0, list(range(1, len(rivals) + 1))
    if not rivals:
        return RankingExtras(notices=notices)
    names = [resampling.entries[n].name for n in rivals]
    values = []
    rows: list[list[Cell]] = []
    for key in keys:
        score = resample(resampling, key)
        gains = {rival: score.gain(n, baseline) for rival, n in zip(names, rivals, strict=True)}
        stored = {rival: {"gain": gain, "interval": interval} for rival, (gain, interval) in gains.items()}
        of_baseline = float(score.observed[baseline])
        values.append({"key": key.name, "dataset": key.part, "baseline": of_baseline, "gains": stored})
        cells = [f"{gain:+.4f} ({low:.3f} to {high:.3f})" for gain, (low, high) in gains.values()]
        rows.append([key.name, of_baseline, *cells])
    table = Table(_file_name(resampling, "auc_gains"), f"AUC gain over {name}", ["key", name, *names], rows)
    return RankingExtras([table], {"auc_gains": values}, notices)
