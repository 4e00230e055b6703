"""The paper's figures and tables: a report's heat map and curves, and a ranking's robustness and gains in AUC."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean, stdev

from scanjudge.contract.offers import Additions, Cell, Ranked, Report, Table
from scanjudge.contract.task import AnyScoring, Gathered
from scanjudge.core.errors import count, excerpt
from scanjudge.kinds.medmnist_c.datasets import CATEGORIES, DATASETS
from scanjudge.kinds.medmnist_c.origin import require_same_images
from scanjudge.results.entries import Entry
from scanjudge.results.model import OVER_SEEDS, ScoredTask


def _pictures(scoring: AnyScoring, gathered: Gathered) -> dict[str, object]:
    curves = {}
    for name, breakdown in gathered.extras["datasets"].items():
        errors = [breakdown["clean_error"], *breakdown["by_severity"]["error"]]
        curves[name] = {
            "dashed": [fmean(DATASETS[name].alexnet.values())] * len(errors),
            "dotted": [DATASETS[name].alexnet_clean] * len(errors),
            "prediction": errors,
        }
    corruptions = sorted({corruption for name in curves for corruption in DATASETS[name].alexnet})
    return {"corruptions": corruptions, "curves": curves}


REPORT = Report(Path(__file__).with_name("section.html"), _pictures, part_title="dataset")


def additions(ranked: Ranked) -> Additions:
    seeds = {entry.name: _seeds(entry.tasks[ranked.task]) for entry in ranked.entries}
    notices = require_same_images({entry.name: entry.tasks[ranked.task].extras for entry in ranked.entries})
    if len(set(seeds.values())) > 1:
        numbers = excerpt((f"{name} {number}" for name, number in seeds.items()), 30)
        notices.append(
            f"The entries are means over different numbers of seeds: {numbers}. The intervals come from resampling "
            "images, and do not show how much another seed would change."
        )
    gains = _auc_gains(ranked, ranked.baseline) if ranked.baseline else Additions()
    tables = [_main_table(ranked), *gains.tables]
    return Additions(tables, gains.values, [*notices, *gains.notices], _caption(seeds), _seed_sds(ranked))


def _caption(seeds: Mapping[str, int]) -> str:
    if len(set(seeds.values())) > 1:
        numbers = ", ".join(f"{count(number, 'seed')} for {name}" for name, number in seeds.items())
    else:
        numbers = count(max(seeds.values()), "seed")
    return (
        f"Scores are means over training seeds: {numbers}. Intervals and tests leave out the variation between seeds."
    )


def _seed_sds(ranked: Ranked) -> dict[str, dict[str, float]]:
    """By key, for the entries that have several seeds."""
    by_key: dict[str, dict[str, float]] = {}
    for entry in ranked.entries:
        task = entry.tasks[ranked.task]
        datasets = sorted(set(task.provenance.references).difference(ranked.excluded))
        for key in task.keys:
            if (deviation := _seed_sd(task, key.metric, [key.part] if key.part else datasets)) is not None:
                by_key.setdefault(key.name, {})[entry.name] = deviation
    return by_key


def _seeds(task: ScoredTask) -> int:
    return len(task.cases.values) // len(task.provenance.references)


def _file_name(ranked: Ranked, name: str) -> str:
    """With the prefix of the task's keys, which it has beside another task of its kind."""
    task = ranked.entries[0].tasks[ranked.task]
    return task.keys[0].name.removesuffix(task.facts(task.keys[0]).key) + name


def _main_table(ranked: Ranked) -> Table:
    datasets = sorted(set(ranked.entries[0].tasks[ranked.task].provenance.references).difference(ranked.excluded))
    rows = [_row(ranked, entry, datasets) for entry in ranked.entries]
    title = f"MedMNIST-C: means over the seeds and {excerpt(datasets, 3)}"
    return Table(_file_name(ranked, "robustness"), title, list(rows[0]), [list(row.values()) for row in rows])


def _row(ranked: Ranked, entry: Entry, datasets: Sequence[str]) -> dict[str, Cell]:
    """Each cell is a mean over seeds, then over datasets. A category's is over the datasets that have it."""

    def score(scored: Entry, metric: str) -> float | None:
        task = scored.tasks[ranked.task]
        scores = [task.scores[key.name] for key in task.keys if key.metric == metric and key.part in datasets]
        return fmean(scores) if scores else None

    task = entry.tasks[ranked.task]
    breakdowns = [task.extras["datasets"][name] for name in datasets]
    cells: dict[str, Cell] = {
        "entry": entry.name,
        "seeds": _seeds(task),
        "clean error": fmean(breakdown["clean_error"] for breakdown in breakdowns),
        "BE": score(entry, "be"),
        "rBE": score(entry, "rbe"),
    }
    by_category = [breakdown["by_category"] for breakdown in breakdowns]
    for category in CATEGORIES:
        if values := [means[category]["be"] for means in by_category if category in means]:
            cells[f"BE {category}"] = fmean(values)
    cells["AUC_corrupted"] = auc = score(entry, "auc_corrupted")
    if ranked.baseline:
        of_baseline = score(ranked.baseline, "auc_corrupted")
        cells["AUC gain"] = None if auc is None or of_baseline is None else auc - of_baseline
    if any(OVER_SEEDS in other.tasks[ranked.task].extras for other in ranked.entries):
        cells |= {
            f"{key} SD over seeds": _seed_sd(task, key.lower(), datasets) for key in ("BE", "rBE", "AUC_corrupted")
        }
    return cells


def _seed_sd(task: ScoredTask, metric: str, datasets: Sequence[str]) -> float | None:
    """Of each seed's mean over these datasets."""
    scores = task.extras.get(OVER_SEEDS, {}).get("scores", ())
    by_dataset = [score["by_seed"] for score in scores if score["metric"] == metric and score["part"] in datasets]
    return stdev(map(fmean, zip(*by_dataset, strict=True))) if by_dataset else None


def _auc_gains(ranked: Ranked, baseline: Entry) -> Additions:
    """The augmentation table: by dataset and overall, for the entries that have the baseline's AUCs."""
    task = baseline.tasks[ranked.task]
    if not any(metric in task.metrics for metric in ("auc", "auc_corrupted")):
        return Additions()
    keys = [key for key in task.keys if key.metric in ("auc", "auc_corrupted")]
    keys.sort(key=lambda key: (key.metric == "auc", key.part is None))
    others = {entry.name: entry for entry in ranked.entries if entry is not baseline}
    rivals = [name for name, entry in others.items() if keys and set(keys) <= set(entry.tasks[ranked.task].keys)]
    notices = []
    if lacking := [name for name in others if name not in rivals]:
        notices.append(f"{excerpt(lacking)}: no AUC gain over {baseline.name}, because class labels have no AUC.")
    if not rivals:
        return Additions(notices=notices)
    values = []
    rows: list[list[Cell]] = []
    for key in keys:
        gains = {name: ranked.gain(others[name], key) for name in rivals}
        datasets = [key.part] if key.part else set(task.provenance.references).difference(ranked.excluded)
        score = fmean(task.scores[each.name] for each in keys if each.metric == key.metric and each.part in datasets)
        stored = {name: asdict(gain) for name, gain in gains.items()}
        values.append({"key": key.name, "dataset": key.part, "baseline": score, "gains": stored})
        rows += [[key.name, name, score, gain.gain, *(gain.interval or (None, None))] for name, gain in gains.items()]
    title = f"AUC gain over {baseline.name}"
    table = Table(_file_name(ranked, "auc_gains"), title, ["key", "entry", "baseline", "gain", "low", "high"], rows)
    return Additions([table], {"auc_gains": values}, notices)
