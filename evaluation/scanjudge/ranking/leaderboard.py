"""Ranks entries, and says how far the ranking can be trusted. The methods follow Wiesenfarth et al. (2021)."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scanjudge.core.errors import ChallengeError, UsageError, excerpt
from scanjudge.core.types import Array
from scanjudge.core.version import __version__
from scanjudge.io.atomic import write_json
from scanjudge.ranking.resampling import FRECHET_RESAMPLES, RESAMPLES, Resampled, Resampler, is_frechet
from scanjudge.results.entries import Entry, read_entries, require_comparable
from scanjudge.results.folder import write_csv, writing_to
from scanjudge.results.model import Key
from scanjudge.stats import paired
from scanjudge.stats.ranks import kendall_tau, ranks

FORMAT = 1
METHODS = ("aggregate-then-rank", "rank-then-aggregate", "test-then-rank")


def rank(
    results: Iterable[str | Path],
    metrics: str | Sequence[str],
    *,
    output: str | Path | None = None,
    method: str = "aggregate-then-rank",
    alpha: float = 0.05,
    holm: bool = False,
    resamples: int | None = None,
    seed: int = 0,
    baseline: str | None = None,
    exclude_datasets: Collection[str] = (),
) -> dict[str, Any]:
    """Returns what ranking.json holds. With several metrics, entries are ranked by their mean rank."""
    method = method.replace("_", "-")
    if method not in METHODS:
        raise UsageError(f"Unknown method {method!r}; choose from {excerpt(METHODS)}.")
    if not 0 < alpha < 0.5:
        raise UsageError(f"alpha must lie between 0 and 0.5, got {alpha}.")
    entries = sorted(read_entries(results), key=lambda entry: entry.name)
    names = [entry.name for entry in entries]
    if baseline is not None and baseline not in names:
        raise UsageError(f"The baseline {baseline} is none of the entries: {excerpt(names, 30)}.")
    keys = _chosen_keys(entries, [metrics] if isinstance(metrics, str) else metrics)
    _check_exclusions(entries[0], keys, exclude_datasets)
    resamples = resamples or (FRECHET_RESAMPLES if any(is_frechet(key) for _, key in keys) else RESAMPLES)
    resampler = Resampler(entries, resamples, seed, exclude_datasets)
    scores = [resampler.resample(task, key) for task, key in keys]

    # Row 0 is the observed data; the others are the resamples.
    judged = [_judge(score, method, alpha, holm) for score in scores]
    if len(scores) == 1:
        (shown, ranked), title = (
            judged[0],
            dict(zip(METHODS, (keys[0][1].name, "mean rank", "rivals beaten"), strict=True))[method],
        )
    else:
        shown, title = np.mean([own for _, own in judged], axis=0), "mean rank"
        ranked = ranks(-shown)
    order = np.argsort(ranked[0], kind="stable")
    first = (ranked[1:] == 1) / (ranked[1:] == 1).sum(axis=1, keepdims=True)
    tau = kendall_tau(ranked[0], ranked[1:])

    def describe(n: int) -> dict[str, Any]:
        low, high = (
            np.quantile(ranked[1:, n], 0.025, method="lower"),
            np.quantile(ranked[1:, n], 0.975, method="higher"),
        )
        return {
            "name": names[n],
            "rank": int(ranked[0, n]),
            "score": float(shown[0, n]),
            "rank_interval": [int(min(low, ranked[0, n])), int(max(high, ranked[0, n]))],
            "chance_first": float(first[:, n].mean()),
            "rank_shares": (np.bincount(ranked[1:, n] - 1, minlength=len(names)) / resamples).tolist(),
            "metrics": {
                score.key.name: {
                    "value": float(score.observed[n]),
                    "interval": score.interval(n),
                    "rank": int(own[0, n]),
                }
                | ({"gain": score.gain(n, names.index(baseline))} if baseline else {})
                for score, (_, own) in zip(scores, judged, strict=True)
            },
        }

    ranking = {
        "format": FORMAT,
        "version": __version__,
        "method": method,
        "score": title,
        "metrics": {key.name: "higher" if key.higher_is_better else "lower" for _, key in keys},
        "resamples": resamples,
        "seed": seed,
        "alpha": alpha,
        "holm": holm,
        "baseline": baseline,
        "excluded_datasets": sorted(exclude_datasets),
        "entries": [describe(n) for n in order],
        "kendall_tau": {"mean": float(tau.mean()), "interval": np.quantile(tau, [0.025, 0.975]).tolist()},
        "significance": {score.key.name: _significance(score, order, holm) for score in scores},
        "auc_gains": _auc_gains(resampler, {task for task, _ in keys}, order, names.index(baseline))
        if baseline
        else [],
        "notices": list(_notices(scores, resamples)),
    }
    if output is not None:
        _write(Path(output), ranking)
    return ranking


def _chosen_keys(entries: Sequence[Entry], names: Sequence[str]) -> list[tuple[str, Key]]:
    keys = list(dict.fromkeys(entries[0].find(name) for name in names))
    if not keys:
        raise UsageError("Name at least one metric to rank by.")
    for task, key in keys:
        if others := [entry.name for entry in entries if entry.find(key.name)[0] != task]:
            raise ChallengeError(f"{key.name} belongs to another task in {excerpt(others)} than in {entries[0].name}.")
        require_comparable(entries, task)
    return keys


def _check_exclusions(entry: Entry, keys: list[tuple[str, Key]], excluded: Collection[str]) -> None:
    datasets = {name for task, _ in keys for name in entry.tasks[task].get("datasets", ())}
    if excluded and not set(excluded) < datasets:
        raise UsageError(
            f"Exclude some, not all, of the ranked task's datasets: {excerpt(sorted(datasets), 12) or 'none'}."
        )


def _judge(score: Resampled, method: str, alpha: float, holm: bool) -> tuple[Array, Array]:
    """The number that the method ranks by, and the ranks: for the observed data, then for each resample."""
    if method == "aggregate-then-rank":
        values = np.vstack([score.observed, score.draws])
        return values, ranks(score.sign * values)
    if score.per_case is None or score.counts is None:
        raise UsageError(f"{score.key.name} is a score of the whole set, not of each case; use aggregate-then-rank.")
    merit, counts = score.sign * score.per_case, np.vstack([np.ones(score.cases), score.counts])
    if method == "rank-then-aggregate":
        mean_ranks = counts @ ranks(merit.T) / score.cases
        return mean_ranks, ranks(-mean_ranks)
    p = paired.wilcoxon(merit, counts)
    wins = ((paired.holm(p) if holm else p) < alpha).sum(axis=2)
    return wins, ranks(wins)


def _significance(score: Resampled, order: Array, holm: bool) -> dict[str, Any]:
    if score.per_case is None:
        test, p = "paired bootstrap", paired.bootstrap_test(score.sign * score.draws)
    else:
        test, p = "Wilcoxon signed-rank", paired.wilcoxon(score.sign * score.per_case, np.ones((1, score.cases)))[0]
    return {"test": test, "p": (paired.holm(p) if holm else p)[np.ix_(order, order)].tolist()}


def _auc_gains(resampler: Resampler, tasks: Collection[str], order: Array, baseline: int) -> list[dict[str, Any]]:
    """MedMNIST-C's augmentation table: the gain in AUC by dataset and overall, averaged over seeds."""
    first, rows = resampler.entries[0], []
    for task in sorted(task for task in tasks if first.tasks[task]["kind"] == "medmnist_c"):
        keys = [key for key in first.keys_of(task) if key.metric in ("auc", "auc_corrupted")]
        for key in sorted(keys, key=lambda key: (key.metric == "auc", key.part is None)):
            score = resampler.resample(task, key)
            gains = {resampler.entries[n].name: score.gain(n, baseline) for n in order if n != baseline}
            rows.append(
                {"key": key.name, "dataset": key.part, "baseline": float(score.observed[baseline]), "gains": gains}
            )
    return rows


def _notices(scores: Sequence[Resampled], resamples: int) -> Iterator[str]:
    if any(is_frechet(score.key) for score in scores):
        yield (
            f"Fréchet distances were recomputed on {resamples} resamples of volumes and centred on the observed score, "
            "because resampling biases them upward. Their intervals hold at this sample size only."
        )
    if any(score.key.metric == "rbe" for score in scores):
        yield "rBE can reward worse predictions. BE is the safer ranking."
    if (fewest := min(score.cases for score in scores)) < 20:
        yield f"With {fewest} cases, the intervals and tests are rough."


def _write(folder: Path, ranking: dict[str, Any]) -> None:
    from scanjudge.report.page import write_ranking_page

    header = ["rank", "name", "score", "rank_low", "rank_high", "chance_first"]
    endings = ["", "_low", "_high", *(["_gain", "_gain_low", "_gain_high"] if ranking["baseline"] else [])]
    rows = [header + [name + ending for name in ranking["metrics"] for ending in endings]]
    for entry in ranking["entries"]:
        row = [entry["rank"], entry["name"], entry["score"], *entry["rank_interval"], entry["chance_first"]]
        for metric in entry["metrics"].values():
            row += [metric["value"], *metric["interval"]]
            row += [metric["gain"]["gain"], *metric["gain"]["interval"]] if "gain" in metric else []
        rows.append(row)
    with writing_to(folder):
        write_ranking_page(folder / "ranking.html", ranking)
        write_csv(folder / "ranking.csv", rows)
        write_json(folder / "ranking.json", ranking)
