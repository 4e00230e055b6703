"""`rank`."""

from pathlib import Path
from typing import Annotated

import typer

import scanjudge
from scanjudge.cli.options import option
from scanjudge.core.console import log, print_table
from scanjudge.core.errors import UsageError


def rank(
    results: Annotated[list[Path], typer.Argument(help="Result folders; an entry is named after its folder.")],
    metric: Annotated[
        list[str] | None,
        option("metric", "A key, a pattern such as 'Dice_*', or KEY=WEIGHT. Repeat it. Default: the task's `ranking`."),
    ] = None,
    output: Annotated[Path | None, option("output", "Where ranking.json, .csv and .html go.", readable=False)] = None,
    method: Annotated[
        str | None,
        option(
            "method",
            "aggregate-then-rank, rank-then-aggregate, test-then-rank, pooled-ranks or normalised-sum. "
            "Default: the task's `ranking`, or else the first.",
        ),
    ] = None,
    tie_break: Annotated[list[str] | None, option("tie-break", "A key that decides between tied entries.")] = None,
    within: Annotated[str | None, option("within", "Rank within each group of this column of groups.csv.")] = None,
    alpha: Annotated[float, option("alpha", "Significance level of each one-sided test.")] = 0.05,
    holm: Annotated[bool, option("holm", "Adjust the tests by Holm's method.", switch=True)] = False,
    resamples: Annotated[
        int | None, option("resamples", "Default: 1000, or fewer for a costly metric.", min=20)
    ] = None,
    seed: Annotated[int, option("seed", "Seed of the resampling.", min=0)] = 0,
    baseline: Annotated[str | None, option("baseline", "Report each entry's gain over this one.")] = None,
    exclude_dataset: Annotated[
        list[str] | None, option("exclude-dataset", "Leave a dataset out of the overall means.")
    ] = None,
) -> None:
    """Rank several results, with the uncertainty of the ranking."""
    ranking = scanjudge.rank(
        results,
        _weighted(metric) if metric else None,
        output=output,
        method=method,
        tie_break=tie_break or (),
        within=within,
        alpha=alpha,
        holm=holm,
        resamples=resamples,
        seed=seed,
        baseline=baseline,
        exclude_dataset=exclude_dataset or (),
    )
    rows = [
        (
            str(e["rank"]),
            e["name"],
            f"{e['score']:.4f}",
            "{} to {}".format(*e["rank_interval"]) if e["rank_interval"] else "too few cases",
            "" if e["chance_first"] is None else f"{e['chance_first']:.0%}",
        )
        for e in ranking["entries"]
    ]
    print_table(("rank", "entry", ranking["score"], "95% rank interval", "chance first"), rows, numeric=[0, 2, 3, 4])
    for group in ranking["groups"]:
        print()
        standings = [(str(e["rank"]), e["name"], f"{e['score']:.4f}") for e in group["entries"]]
        print_table(("rank", f"{group['column']} {group['name']}", "score"), standings, numeric=[0, 2])
    for table in ranking["tables"]:
        print(f"\n{table['title']}")
        cells = [[_cell(value) for value in row] for row in table["rows"]]
        print_table(table["columns"], cells, numeric=range(1, len(table["columns"])))
    for notice in ranking["notices"]:
        log.warning("Notice: %s", notice)


def _weighted(metrics: list[str]) -> list[str] | dict[str, float]:
    if not any("=" in metric for metric in metrics):
        return metrics
    weights = {}
    for metric in metrics:
        name, _, weight = metric.partition("=")
        try:
            weights[name] = float(weight or 1)
        except ValueError:
            raise UsageError(f"--metric {metric}: write a weight as a number, such as Dice=0.5.") from None
    if len(weights) < len(metrics):
        raise UsageError("--metric names a key twice; give each one weight.")
    return weights


def _cell(value: str | float | None) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else str(value)
