"""`evaluate` and `demo`."""

from pathlib import Path
from typing import Annotated

import scanjudge
from scanjudge.cli import options as shared
from scanjudge.cli.options import option
from scanjudge.cli.tables import print_scores
from scanjudge.core.console import log
from scanjudge.core.limits import DEFAULT_LIMITS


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
    on_missing: Annotated[str | None, option("on-missing", "reject, or worst to score a missing case.")] = None,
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
    spread: Annotated[
        bool | None, option("spread", "Add each key's standard deviation to metrics.json.", switch=True)
    ] = None,
    per_case: Annotated[
        bool | None, option("per-case", "Add each case's values to metrics.json, which participants read.", switch=True)
    ] = None,
    follow_links: shared.FollowLinks = False,
    max_voxels: shared.MaxVoxels = DEFAULT_LIMITS.max_voxels,
    max_files: shared.MaxFiles = DEFAULT_LIMITS.max_files,
    max_bytes: shared.MaxBytes = DEFAULT_LIMITS.max_bytes,
    max_depth: shared.MaxDepth = DEFAULT_LIMITS.max_depth,
) -> None:
    """Score a submission and write metrics.json."""
    keywords = shared.as_keywords(locals())
    from scanjudge.platforms import get_platform

    keywords["output"] = output or get_platform(platform).output
    print_scores(scanjudge.evaluate(**keywords))


def demo(
    output: Annotated[Path, option("output", "Where results go.", readable=False)] = Path("output"),
    weights: shared.Weights = None,
    offline: shared.Offline = False,
    workers: shared.Workers = None,
    device: shared.Device = "auto",
) -> None:
    """Score the synthetic example challenge, and write its report."""
    from scanjudge import example
    from scanjudge.contract.offers import Preparing
    from scanjudge.core.pip_extras import has_extra, how_to_install
    from scanjudge.engine.load import define, task_folders

    offered = [define(folder)[0] for folder in task_folders(example.GROUND_TRUTH)]
    lacking = [kind for kind in offered if not all(map(has_extra, kind.offer(Preparing).pip_extras))]
    kinds = [kind.name for kind in offered if kind not in lacking]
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
    for kind in lacking:
        log.warning("%s was left out. For it, %s.", kind.title, how_to_install(*kind.offer(Preparing).pip_extras))
