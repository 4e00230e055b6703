"""`evaluate` and `demo`."""

from pathlib import Path
from typing import Annotated

import scanjudge
from scanjudge.cli import options as shared
from scanjudge.cli.options import option
from scanjudge.cli.tables import print_scores
from scanjudge.core.console import log
from scanjudge.core.limits import DEFAULT_LIMITS, Limits


def evaluate(
    input: Annotated[
        Path | None, option("input", "The submission: a folder or a zip. Default: /input.", readable=False)
    ] = None,
    ground_truth: shared.GroundTruth = None,
    output: Annotated[Path | None, option("output", "Where results go. Default: /output.", readable=False)] = None,
    benchmark: shared.Benchmark = None,
    layout: shared.Layout = None,
    split: shared.Split = "test",
    platform: Annotated[str, option("platform", "files, grand-challenge-algorithm, forithmus or codabench.")] = "files",
    on_missing: Annotated[str | None, option("on-missing", "reject or worst, for segmentation.")] = None,
    hide_cases: Annotated[bool | None, option("hide-cases", "Errors give counts and causes only.", switch=True)] = None,
    weights: shared.Weights = None,
    offline: shared.Offline = False,
    cache: shared.Cache = None,
    workers: shared.Workers = None,
    device: shared.Device = "auto",
    batch_size: shared.BatchSize = None,
    scheduler: shared.Scheduler = None,
    report: shared.Report = False,
    details: Annotated[bool | None, option("details", "Write details.json and cases.csv.", switch=True)] = None,
    features: Annotated[
        bool | None, option("features", "Keep CT features, for intervals and `rank`.", switch=True)
    ] = None,
    follow_links: shared.FollowLinks = False,
    max_voxels: shared.MaxVoxels = DEFAULT_LIMITS.max_voxels,
    max_files: shared.MaxFiles = DEFAULT_LIMITS.max_files,
    max_bytes: shared.MaxBytes = DEFAULT_LIMITS.max_bytes,
    max_depth: shared.MaxDepth = DEFAULT_LIMITS.max_depth,
) -> None:
    """Score a submission and write metrics.json."""
    from scanjudge.platforms import get_platform

    result = scanjudge.evaluate(
        input,
        ground_truth,
        output=output or get_platform(platform).output,
        benchmark=benchmark,
        layout=layout,
        split=split,
        platform=platform,
        on_missing=on_missing,
        hide_cases=hide_cases,
        weights=weights,
        offline=offline,
        cache=cache,
        workers=workers,
        device=device,
        batch_size=batch_size,
        scheduler=scheduler,
        report=report,
        details=details,
        features=features,
        follow_links=follow_links,
        limits=Limits(max_voxels, max_files, max_bytes, max_depth),
    )
    print_scores(result)


def demo(
    output: Annotated[Path, option("output", "Where results go.", readable=False)] = Path("output"),
    weights: shared.Weights = None,
    offline: shared.Offline = False,
    workers: shared.Workers = None,
    device: shared.Device = "auto",
) -> None:
    """Score the synthetic example challenge, and write its report."""
    from scanjudge import example
    from scanjudge.tasks.ct_generation.task import has_ct_extra

    kinds = None if has_ct_extra() else ("segmentation", "medmnist_c")
    result = scanjudge.evaluate(
        example.SUBMISSION,
        example.GROUND_TRUTH,
        output=output,
        weights=weights,
        offline=offline,
        workers=workers,
        device=device,
        report=True,
        kinds=kinds,
    )
    print_scores(result)
    log.info("Wrote %s and %s", output / "metrics.json", output / "report.html")
    if kinds:
        log.warning('CT generation was left out. For it, run `pip install ".[ct]"` in the scanjudge folder.')
