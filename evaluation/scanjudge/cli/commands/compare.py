"""`compare`."""

from pathlib import Path
from typing import Annotated

import typer

import scanjudge
from scanjudge.cli import options as shared
from scanjudge.cli.options import option
from scanjudge.cli.tables import print_scores
from scanjudge.core.console import log
from scanjudge.core.errors import UsageError
from scanjudge.core.limits import DEFAULT_LIMITS


def _intensity(text: str) -> str | list[float]:
    if text.strip().lower() in ("hu", "percentiles"):
        return text
    try:
        low, high = map(float, text.strip("[]() ").replace(",", " ").split())
    except ValueError:
        raise UsageError(f"--intensity takes hu, percentiles, or a window such as 0,1; got {text!r}.") from None
    return [low, high]


def compare(
    real: Annotated[Path, typer.Argument(help="A folder of real volumes.", readable=False)],
    generated: Annotated[Path, typer.Argument(help="A folder or a zip of generated volumes.", readable=False)],
    output: Annotated[Path, option("output", "Where results go.", readable=False)] = Path("output"),
    training: Annotated[
        Path | None, option("training", "A folder of training volumes, to find copies of.", readable=False)
    ] = None,
    intensity: Annotated[str, option("intensity", "hu, percentiles (for MRI), or a window such as 0,1.")] = "hu",
    metric: Annotated[
        list[str] | None, option("metric", "fvd, fid, kid, prdc, ms_ssim or copies; repeat it. Default: all.")
    ] = None,
    backbone: Annotated[
        str | None, option("backbone", "One network for every score, such as dinov2. Default: two ResNets.")
    ] = None,
    features: Annotated[bool, option("features", "Keep slice features, for FID's interval.", switch=True)] = False,
    weights: shared.Weights = None,
    offline: shared.Offline = False,
    cache: shared.Cache = None,
    workers: shared.Workers = None,
    device: shared.Device = "auto",
    batch_size: shared.BatchSize = None,
    scheduler: shared.Scheduler = None,
    max_voxels: shared.MaxVoxels = DEFAULT_LIMITS.max_voxels,
    max_files: shared.MaxFiles = DEFAULT_LIMITS.max_files,
    max_bytes: shared.MaxBytes = DEFAULT_LIMITS.max_bytes,
    max_depth: shared.MaxDepth = DEFAULT_LIMITS.max_depth,
) -> None:
    """Score a folder of generated volumes against a folder of real ones, and write a report."""
    keywords = shared.as_keywords(locals())
    keywords["intensity"] = _intensity(intensity)
    print_scores(scanjudge.compare(**keywords))
    log.info("Wrote %s and %s", output / "metrics.json", output / "report.html")
