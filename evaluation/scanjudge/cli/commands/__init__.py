"""The commands: a thin layer over the Python interface. Heavy imports wait until one runs."""

from typing import Annotated

import typer

import scanjudge
from scanjudge.cli.commands import check, compare, evaluate, organiser, predict, rank

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(scanjudge.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Scores submissions to medical-imaging challenges. With no command it runs `evaluate`."""


app.command()(evaluate.evaluate)
app.command()(evaluate.demo)
app.command()(compare.compare)
app.command()(organiser.init)
app.command()(organiser.prepare)
app.command()(check.check)
app.command()(predict.predict)
app.command()(rank.rank)
app.command()(organiser.benchmarks)
