"""`init`, `prepare` and `benchmarks`."""

from pathlib import Path
from typing import Annotated

import typer

import scanjudge
from scanjudge.cli import options as shared
from scanjudge.cli.options import option
from scanjudge.core.console import print_table
from scanjudge.core.limits import DEFAULT_LIMITS


def init(
    folder: Annotated[Path, typer.Argument(help="The folder of ground truth.", readable=False)],
    benchmark: shared.Benchmark = None,
    kind: Annotated[str | None, option("kind", "The kind of task. Default: inferred from the files.")] = None,
    mode: Annotated[str | None, option("mode", "For instance maps: 2d_instance or 3d_instance.")] = None,
    layout: shared.Layout = None,
    pack: Annotated[
        Path | None, option("pack", "Where the participants' pack goes. Default: FOLDER/participants.")
    ] = None,
    workers: shared.Workers = None,
) -> None:
    """Write task files and the participants' pack for a folder of ground truth."""
    done = scanjudge.init(folder, benchmark=benchmark, kind=kind, mode=mode, layout=layout, pack=pack, workers=workers)
    print(*(f"wrote {path}" for path in done.written), *(f"kept  {path}" for path in done.kept), sep="\n")


def prepare(
    ground_truth: shared.GroundTruth = None,
    weights: shared.Weights = None,
    offline: shared.Offline = False,
    cache: shared.Cache = None,
    workers: shared.Workers = None,
    device: shared.Device = "auto",
    batch_size: shared.BatchSize = None,
    scheduler: shared.Scheduler = None,
    max_voxels: shared.MaxVoxels = DEFAULT_LIMITS.max_voxels,
) -> None:
    """Check the ground truth, fetch weights and store the references' features."""
    keywords = shared.as_keywords(locals())
    from scanjudge.platforms import get_platform

    keywords["ground_truth"] = get_platform("files").locate(None, ground_truth)[1]
    scanjudge.prepare(**keywords)
    print("The ground truth is ready.")


def benchmarks() -> None:
    """List the shipped bundles."""
    bundles = [scanjudge.load_benchmark(name) for name in scanjudge.list_benchmarks()]
    print_table(("name", "mode", "labels"), [(b.task_id, b.mode, b.label_convention or "") for b in bundles])
