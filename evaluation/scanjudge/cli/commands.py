"""The commands: a thin layer over the Python interface. Heavy imports wait until one runs."""

from contextlib import nullcontext
from copy import copy
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.models import CommandInfo

import scanjudge
from scanjudge.cli import options as shared
from scanjudge.cli.options import option
from scanjudge.cli.tables import print_ranking, print_scores
from scanjudge.core.console import log, print_table
from scanjudge.core.errors import UsageError, count, for_the_organiser
from scanjudge.core.limits import DEFAULT_LIMITS, Limits

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)


def run(arguments: list[str]) -> None:
    """Typer would first build the options of every command, which takes longer than scoring a small case."""
    commands = {getattr(command.callback, "__name__", ""): command for command in app.registered_commands}
    chosen = copy(app)
    if arguments[0] in commands:
        chosen.registered_commands = [commands[arguments[0]]]
    elif arguments[0] in ("--help", "-h"):
        chosen.registered_commands = [
            CommandInfo(name, callback=lambda: None, help=command.callback.__doc__)
            for name, command in commands.items()
        ]
    chosen(arguments, prog_name="scanjudge")


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Scores submissions to medical-imaging challenges. With no command it runs `evaluate`."""
    if version:
        print(scanjudge.__version__)
        raise typer.Exit


@app.command()
def evaluate(
    input: Annotated[
        Path | None, option("input", "The predictions: a folder, a zip or one file. Default: /input.", readable=False)
    ] = None,
    ground_truth: shared.GroundTruth = None,
    output: Annotated[
        Path | None, option("output", "Where results go. Default: /output if it exists, else nowhere.", readable=False)
    ] = None,
    metric: Annotated[list[str] | None, option("metric", "A metric or key, in place of the task's. Repeat it.")] = None,
    cases: Annotated[
        str | None, option("cases", "Score only these: a file of ids, splits_final.json:FOLD, or `submitted`.")
    ] = None,
    benchmark: shared.Benchmark = None,
    layout: shared.Layout = None,
    split: shared.Split = "test",
    platform: Annotated[
        str | None, option("platform", "files (the default), grand-challenge-algorithm, forithmus or codabench.")
    ] = None,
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
    details: Annotated[bool | None, option("details", "Write details.json and the tables.", switch=True)] = None,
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
    """Score predictions: a submission, a fold or one file."""
    keywords = shared.as_keywords(locals())
    from scanjudge.platforms import get_platform

    usual_output = get_platform(platform or "files").output
    only_prints = input is not None and platform is None and output is None and not usual_output.exists()
    keywords["output"] = None if only_prints else output or usual_output
    keywords["details"] = False if only_prints else details
    keywords["metric"] = metric or None
    trusted = only_prints and not hide_cases  # the notices that details.json would have held have nowhere else to go
    with for_the_organiser() if trusted else nullcontext():
        print_scores(scanjudge.evaluate(**keywords, trusted=trusted))
    if only_prints:
        log.info("No file was written; `--output DIR` keeps the scores and each case's values.")


@app.command()
def demo(
    output: shared.Output = Path("output"),
    weights: shared.Weights = None,
    offline: shared.Offline = False,
    workers: shared.Workers = None,
    device: shared.Device = "auto",
) -> None:
    """Score the synthetic example challenge, and write its report."""
    keywords = dict(locals())
    from scanjudge import example
    from scanjudge.contract.offers import Preparing
    from scanjudge.core.pip_extras import has_extra, how_to_install
    from scanjudge.engine.load import define, task_folders

    offered = [define(folder)[0] for folder in task_folders(example.GROUND_TRUTH)]
    lacking = [kind for kind in offered if not all(map(has_extra, kind.offer(Preparing).pip_extras))]
    kinds = [kind.name for kind in offered if kind not in lacking]
    print_scores(scanjudge.evaluate(example.SUBMISSION, example.GROUND_TRUTH, report=True, kinds=kinds, **keywords))
    log.info("Wrote %s and %s", output / "metrics.json", output / "report.html")
    for kind in lacking:
        log.warning("%s was left out. For it, %s.", kind.title, how_to_install(*kind.offer(Preparing).pip_extras))


def _intensity(text: str) -> str | list[float]:
    if text.strip().lower() in ("hu", "percentiles"):
        return text
    try:
        low, high = map(float, text.strip("[]() ").replace(",", " ").split())
    except ValueError:
        raise UsageError(f"--intensity takes hu, percentiles, or a window such as 0,1; got {text!r}.") from None
    return [low, high]


@app.command()
def compare(
    real: Annotated[Path, typer.Argument(help="A folder of real volumes.", readable=False)],
    generated: Annotated[Path, typer.Argument(help="A folder or a zip of generated volumes.", readable=False)],
    output: shared.Output = Path("output"),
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


@app.command()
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
    done = scanjudge.init(**locals())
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
    keywords = shared.as_keywords(locals())
    from scanjudge.platforms import get_platform

    keywords["ground_truth"] = get_platform("files").locate(None, ground_truth)[1]
    scanjudge.prepare(**keywords)
    print("The ground truth is ready.")


@app.command()
def benchmarks() -> None:
    """List the shipped bundles."""
    bundles = [scanjudge.load_benchmark(name) for name in scanjudge.list_benchmarks()]
    print_table(("name", "mode", "labels"), [(b.task_id, b.mode, b.label_convention or "") for b in bundles])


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
    accepted = scanjudge.check(location, manifest, workers=workers, follow_links=follow_links, limits=limits)
    for task, cases in accepted.items():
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
    dataset: Annotated[
        list[str] | None, option("dataset", "A classifier's dataset. Repeat it. Default: all that are present.")
    ] = None,
    seed: Annotated[int | None, option("seed", "Names a classifier's run; runs add up in one output.", min=0)] = None,
    corruption_seed: Annotated[
        int | None,
        option("corruption-seed", "For those made in the run. Default: 0.", min=0, rich_help_panel="Corrupted images"),
    ] = None,
    weights: shared.Weights = None,
    offline: shared.Offline = False,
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


@app.command()
def corrupt(
    data_root: Annotated[Path, option("data-root", "The folder of MedMNIST's <dataset>_224.npz.")],
    output: Annotated[
        Path, option("output", "Where <dataset>/<corruption>.npz go; the data root will do.", readable=False)
    ],
    dataset: Annotated[list[str] | None, option("dataset", "Repeat it. Default: all that are present.")] = None,
    seed: Annotated[int, option("seed", "Starts each dataset's random streams.", min=0)] = 0,
    weights: shared.Weights = None,
    offline: shared.Offline = False,
    workers: Annotated[int | None, option("workers", "Threads. Default: one for each CPU.", min=1)] = None,
) -> None:
    """Write MedMNIST-C's corrupted test sets from the clean ones. A rerun goes on where it stopped."""
    keywords: dict[str, Any] = locals() | {"dataset": dataset or ()}
    print(f"{count(len(scanjudge.corrupt_datasets(**keywords)), 'file')} are in {output}")


@app.command()
def rank(
    results: Annotated[list[Path], typer.Argument(help="Result folders; an entry is named after its folder.")],
    metric: Annotated[
        list[str] | None,
        option("metric", "A key, a pattern such as 'Dice_*', or KEY=WEIGHT. Repeat it. Default: the task's `ranking`."),
    ] = None,
    output: Annotated[Path | None, option("output", "Where the page, tables and figures go.", readable=False)] = None,
    method: Annotated[
        str | None,
        option(
            "method",
            "aggregate-then-rank, rank-then-aggregate, test-then-rank, pooled-ranks, normalised-sum or learn2reg. "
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
    """Rank results, say how sure that is, and write the table and figures for a paper."""
    keywords: dict[str, Any] = locals() | {"tie_break": tie_break or (), "exclude_dataset": exclude_dataset or ()}
    del keywords["results"], keywords["metric"]
    print_ranking(scanjudge.rank(results, _weighted(metric) if metric else None, **keywords))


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
