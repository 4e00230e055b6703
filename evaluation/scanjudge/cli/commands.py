"""The commands. Heavy imports wait until one runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import scanjudge
from scanjudge.cli import options as shared
from scanjudge.cli.options import option
from scanjudge.console import log, print_table
from scanjudge.errors import UsageError, count
from scanjudge.limits import DEFAULT_LIMITS, Limits

if TYPE_CHECKING:
    from scanjudge.results import Result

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


def _print_scores(result: "Result") -> None:
    rows = [
        (name, key["name"], f"{task['scores'][key['name']]:.4f}", "higher" if key["higher_is_better"] else "lower")
        for name, task in result.details["tasks"].items()
        for key in task["keys"]
    ]
    print_table(("task", "key", "score", "better"), rows, numeric=[2])


@app.command()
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
    _print_scores(result)


@app.command()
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
    _print_scores(result)
    log.info("Wrote %s and %s", output / "metrics.json", output / "report.html")
    if kinds:
        log.warning('CT generation was left out. For it, run `pip install ".[ct]"` in the scanjudge folder.')


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="The folder of ground truth.", readable=False)],
    benchmark: shared.Benchmark = None,
    kind: Annotated[str | None, option("kind", "segmentation, ct_generation or medmnist_c. Default: inferred.")] = None,
    mode: Annotated[str | None, option("mode", "For instance maps: 2d_instance or 3d_instance.")] = None,
    pack: Annotated[
        Path | None, option("pack", "Where the participants' pack goes. Default: FOLDER/participants.")
    ] = None,
    workers: shared.Workers = None,
) -> None:
    """Write task files and the participants' pack for a folder of ground truth."""
    done = scanjudge.init(folder, benchmark=benchmark, kind=kind, mode=mode, pack=pack, workers=workers)
    print(*(f"wrote {path}" for path in done.written), *(f"kept  {path}" for path in done.kept), sep="\n")


@app.command()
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
    from scanjudge.platforms import get_platform

    scanjudge.prepare(
        get_platform("files").locate(None, ground_truth)[1],
        weights=weights,
        offline=offline,
        cache=cache,
        workers=workers,
        device=device,
        batch_size=batch_size,
        scheduler=scheduler,
        limits=Limits(max_voxels),
    )
    print("The ground truth is ready.")


@app.command()
def check(
    submission: Annotated[Path | None, typer.Argument(help="The same as --input.", readable=False)] = None,
    input: Annotated[Path | None, option("input", "The submission: a folder or a zip.", readable=False)] = None,
    manifest: Annotated[Path, option("manifest", "The organiser's manifest.json.")] = Path("manifest.json"),
    workers: shared.Workers = None,
    follow_links: shared.FollowLinks = False,
    max_voxels: shared.MaxVoxels = DEFAULT_LIMITS.max_voxels,
    max_files: shared.MaxFiles = DEFAULT_LIMITS.max_files,
    max_bytes: shared.MaxBytes = DEFAULT_LIMITS.max_bytes,
    max_depth: shared.MaxDepth = DEFAULT_LIMITS.max_depth,
) -> None:
    """Check a submission's format against the public manifest, without ground truth."""
    location = submission or input
    if location is None or not location.exists():
        raise UsageError("Name an existing folder or zip to check, as --input.")
    limits = Limits(max_voxels, max_files, max_bytes, max_depth)
    for task, cases in scanjudge.check(
        location, manifest, workers=workers, follow_links=follow_links, limits=limits
    ).items():
        print(f"{task}: {count(cases, 'case')} acceptable")


@app.command()
def predict(
    model: Annotated[str, typer.Argument(help="A folder with predictor.py, or a Hugging Face repository.")],
    benchmark: Annotated[str, option("benchmark", "A shipped bundle's name, or a folder with task.yaml.")],
    data_root: Annotated[Path, option("data-root", "The folder of images and labels.")],
    output: Annotated[Path, option("output", "Where results go, and predictions/ with the files.", readable=False)],
    revision: Annotated[str | None, option("revision", "The repository's full commit hash.")] = None,
    layout: shared.Layout = None,
    split: shared.Split = "test",
    timeout: Annotated[float, option("timeout", "Seconds allowed for one case.", min=0.001)] = 600,
    load_timeout: Annotated[float, option("load-timeout", "Seconds allowed for load().", min=0.001)] = 600,
    batch_size: Annotated[int | None, option("batch-size", "Passed to the model as BATCH_SIZE.", min=1)] = None,
    on_missing: Annotated[str | None, option("on-missing", "reject, or worst to go on after a failed case.")] = None,
    score: Annotated[bool, option("score", "Score the predictions. Without, no label is needed.", switch=True)] = True,
    workers: shared.Workers = None,
    report: shared.Report = False,
) -> None:
    """Run a predictor.py on a benchmark and score it. This runs the model's code: it is not a sandbox."""
    from scanjudge.inference.run import predict as run

    result = run(
        model,
        benchmark,
        data_root,
        output,
        revision=revision,
        templates=layout,
        split=split,
        timeout_s=timeout,
        load_timeout_s=load_timeout,
        batch_size=batch_size,
        on_missing=on_missing,
        score=score,
        workers=workers,
        report=report,
    )
    if result:
        _print_scores(result)


@app.command()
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


@app.command()
def benchmarks() -> None:
    """List the shipped bundles."""
    bundles = [scanjudge.load_benchmark(name) for name in scanjudge.list_benchmarks()]
    print_table(("name", "mode", "labels"), [(b.task_id, b.mode, b.label_convention or "") for b in bundles])
