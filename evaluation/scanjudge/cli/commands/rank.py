"""`rank`."""

from pathlib import Path
from typing import Annotated

import typer

import scanjudge
from scanjudge.cli.options import option
from scanjudge.core.console import print_table


def rank(
    results: Annotated[list[Path], typer.Argument(help="Result folders; an entry is named after its folder.")],
    metric: Annotated[list[str], option("metric", "A key of metrics.json. Repeat it for the mean rank over several.")],
    output: Annotated[Path, option("output", "Where ranking.json, .csv and .html go.", readable=False)],
    method: Annotated[
        str, option("method", "aggregate-then-rank, rank-then-aggregate or test-then-rank.")
    ] = "aggregate-then-rank",
    alpha: Annotated[float, option("alpha", "Significance level of each one-sided test.")] = 0.05,
    holm: Annotated[bool, option("holm", "Adjust the tests by Holm's method.", switch=True)] = False,
    resamples: Annotated[int | None, option("resamples", "Default: 1000, or 100 for FVD and FID.", min=20)] = None,
    seed: Annotated[int, option("seed", "Seed of the resampling.", min=0)] = 0,
    baseline: Annotated[str | None, option("baseline", "Report each entry's gain over this one.")] = None,
    exclude_dataset: Annotated[
        list[str] | None, option("exclude-dataset", "Leave a MedMNIST-C dataset out of the overall means.")
    ] = None,
) -> None:
    """Rank several results, with the uncertainty of the ranking."""
    ranking = scanjudge.rank(
        results,
        metric,
        output=output,
        method=method,
        alpha=alpha,
        holm=holm,
        resamples=resamples,
        seed=seed,
        baseline=baseline,
        exclude_datasets=exclude_dataset or (),
    )
    rows = [
        (
            str(e["rank"]),
            e["name"],
            f"{e['score']:.4f}",
            "{} to {}".format(*e["rank_interval"]),
            f"{e['chance_first']:.0%}",
        )
        for e in ranking["entries"]
    ]
    print_table(("rank", "entry", ranking["score"], "95% rank interval", "chance first"), rows, numeric=[0, 2, 3, 4])
