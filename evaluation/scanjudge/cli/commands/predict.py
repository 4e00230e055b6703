"""`predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import scanjudge
from scanjudge.cli import options as shared
from scanjudge.cli.options import option
from scanjudge.cli.tables import print_scores


def predict(
    model: Annotated[str, typer.Argument(help="A folder with predictor.py, or a Hugging Face repository.")],
    benchmark: Annotated[str, option("benchmark", "A shipped bundle's name, or a folder with task.yaml.")],
    data_root: Annotated[Path, option("data-root", "The folder of images and labels.")],
    output: Annotated[Path, option("output", "Where results go, and predictions/ with the files.", readable=False)],
    revision: Annotated[str | None, option("revision", "The repository's full commit hash.")] = None,
    layout: shared.Layout = None,
    split: shared.Split = "test",
    dataset: Annotated[
        list[str] | None, option("dataset", "A classifier's dataset. Repeat it. Default: all that are present.")
    ] = None,
    seed: Annotated[int | None, option("seed", "Names a classifier's run; runs add up in one output.", min=0)] = None,
    timeout: Annotated[float, option("timeout", "Seconds for one case, or 64 images to classify.", min=0.001)] = 600,
    load_timeout: Annotated[float, option("load-timeout", "Seconds allowed for load().", min=0.001)] = 600,
    batch_size: Annotated[int | None, option("batch-size", "Passed to the model as BATCH_SIZE.", min=1)] = None,
    on_missing: Annotated[str | None, option("on-missing", "reject, or worst to go on after a failed case.")] = None,
    score: Annotated[bool, option("score", "Score the predictions. Without, no label is needed.", switch=True)] = True,
    workers: shared.Workers = None,
    report: shared.Report = False,
) -> None:
    """Run a predictor.py on a benchmark and score it. This runs the model's code: it is not a sandbox."""
    keywords: dict[str, Any] = locals() | {"dataset": dataset or ()}
    if result := scanjudge.predict(**keywords):
        print_scores(result)
