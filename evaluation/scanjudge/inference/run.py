"""Runs a predictor over a benchmark's cases, saves its results as a submission and hands that to `evaluate`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from scanjudge.contract.definition import Definition
from scanjudge.contract.kind import Kind
from scanjudge.contract.offers import Model, ModelCase, Predicting, Request, Schedule, Series
from scanjudge.core.console import log, track
from scanjudge.core.errors import BadFileError, ChallengeError, MissingDataError, UsageError, for_the_organiser
from scanjudge.engine.load import define
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import Templates, as_layout
from scanjudge.ground_truth.places import readable_ground_truth
from scanjudge.ground_truth.task_files import find_bundle
from scanjudge.inference.hosts import Host, InChild, InProcess, OutOfMemoryError
from scanjudge.inference.loading import ENTRY_POINT, can_predict, model_folder
from scanjudge.inference.predictors import Predictor, PredictorError
from scanjudge.inference.resume import Ledger, ModelFiles, require_ours
from scanjudge.kinds.description import DEFAULT_KIND
from scanjudge.pipeline import check_choices, evaluate
from scanjudge.results.folder import CASES, DETAILS, claimed, locked, require_free, writing_to
from scanjudge.results.model import Result
from scanjudge.results.model_note import ModelNote

PREDICTIONS, PREVIOUS = "predictions", "predictions.previous"
_ROUNDING = 1e-4  # relative; another batch size or machine moves a score by less


class UnsupportedKindError(ChallengeError, NotImplementedError):
    """A benchmark of a kind that offers no way to run a model."""


def predict(
    model: Predictor | str | Path,
    benchmark: str | Path,
    data_root: str | Path,
    output: str | Path,
    *,
    revision: str | None = None,
    layout: Templates = None,
    split: str = "test",
    dataset: str | Sequence[str] = (),
    seed: int | None = None,
    corruption_seed: int | None = None,
    weights: str | Path | None = None,
    offline: bool = False,
    timeout: float = 600,
    load_timeout: float = 600,
    batch_size: int | None = None,
    on_missing: str | None = None,
    score: bool = True,
    workers: int | None = None,
    report: bool = False,
) -> Result | None:
    """The arguments are the options of `scanjudge predict`; `model` may also be a predictor object."""
    check_choices(split, on_missing)
    if not isinstance(model, str | Path) and not can_predict(model):
        raise UsageError(f"A predictor needs a predict(image) method, which {type(model).__name__} lacks.")
    bundle, root, output = find_bundle(benchmark), Path(data_root).absolute(), Path(output).absolute()
    kind, definition = define(
        TaskFolder(root, bundle, as_layout(layout), split, reveal=True, assumed={"kind": DEFAULT_KIND})
    )
    datasets = [dataset] if isinstance(dataset, str) else dataset
    with locked(output), for_the_organiser():
        request = Request(
            output / PREDICTIONS, score, on_missing, datasets, seed, corruption_seed, weights, offline, workers
        )
        with _then_claiming(output):
            schedule = _schedule(kind, definition, request)
            if score:
                require_free(output, ["metrics.json", DETAILS, CASES])
            with writing_to(output):
                for series in schedule.series:
                    require_ours(output / PREDICTIONS / series.folder)
            files = None
            if isinstance(model, str | Path):
                model = model_folder(model, revision)
                files = ModelFiles(model, excluded=(root, output, output / PREDICTIONS, output / PREVIOUS))
        with writing_to(output):
            ledgers = [
                Ledger(output / PREDICTIONS / series.folder, output / PREVIOUS / series.folder, files)
                for series in schedule.series
            ]
        try:
            for series, ledger in zip(schedule.series, ledgers, strict=True):
                host: Host
                if isinstance(model, Path):
                    host = InChild(model, series.load_arguments, timeout, load_timeout, batch_size)
                else:
                    host = InProcess(model, batch_size)
                with closing(host):
                    predict_series(host, series, ledger, schedule.go_on_after_failure)
                    if series.folder:  # it is one of several runs that add up
                        note = _model_note(host)
                        with writing_to(output):
                            note.save(ledger.folder, output / PREDICTIONS)
        finally:
            with writing_to(output):
                for ledger in ledgers:  # each takes note of what the model has written in the meantime
                    ledger.save(running=False)
        if not score:
            log.info("The predictions are in %s", output / PREDICTIONS)
            return None
        return evaluate(
            output / PREDICTIONS,
            root,
            output=output,
            benchmark=bundle,
            layout=schedule.layout,
            split=split,
            on_missing=on_missing,
            workers=workers,
            report=report,
            settings=schedule.scoring_settings(),
        )


@contextmanager
def _then_claiming(output: Path) -> Iterator[None]:
    """Earlier results step aside after the block, even if it fails. Only a mistake in the options leaves them."""
    is_misused = False
    try:
        yield
    except UsageError:
        is_misused = True
        raise
    finally:
        if not is_misused:
            with claimed(output):
                pass


def _model_note(host: Host) -> ModelNote:
    """What the model has read, named from its folder so that copies agree. An object is known only by its class."""
    if isinstance(host, InProcess):
        return ModelNote(code={"class": type(host.predictor).__qualname__})
    reads = host.reads()
    for folder in (host.folder, host.folder.resolve()):
        reads = {name.removeprefix(f"{folder}{os.sep}"): digest for name, digest in reads.items()}
    code = {name: digest for name, digest in reads.items() if name.endswith(".py")}
    return ModelNote(code=code, data={name: digest for name, digest in reads.items() if name not in code})


def _schedule(kind: Kind, definition: Definition, request: Request) -> Schedule:
    folder, scheduler = definition.folder, kind.offer(Predicting).scheduler
    if scheduler is None:
        raise UnsupportedKindError(
            f"Task {folder.id} is of the kind {kind.name}, on which no model can be run here. "
            "Save the predictions yourself, and use `scanjudge evaluate`."
        )
    if not folder.data.is_dir():
        raise MissingDataError(f"The data root {folder.data} does not exist.")
    with readable_ground_truth():
        return scheduler()(definition, request)


def predict_series(model: Host, series: Series, ledger: Ledger, go_on_after_failure: bool) -> None:
    """Runs the cases that the ledger lacks."""
    try:
        reads = model.reads()
    except BadFileError as error:
        raise PredictorError([error.about(ENTRY_POINT)]) from None
    if not ledger.knows(reads):
        ledger.start_again()
    saved = {case.name: case for case in series.cases if ledger.has(case)}
    # Repeating a call also shows what the model reads as it predicts.
    if saved and not (_gives_the_same_again(model, saved.values(), ledger.folder) and ledger.knows(model.reads())):
        ledger.start_again()
        saved = {}
    series.on_start()

    def steps() -> Iterator[object]:
        """One for each call of the model."""
        for case in series.cases:
            if case.name in saved:
                yield from range(case.calls(model))
                continue
            try:
                results = []
                for result in case.results(model):
                    results.append(result)
                    yield None
                ledger.add(case, case.file_content(results), model.reads())
            except BadFileError as error:
                if not go_on_after_failure or isinstance(error, OutOfMemoryError):  # that is the machine's fault
                    raise PredictorError([error.about(case.name)]) from error.__cause__
                log.warning("%s", error.about(case.name))
                yield None

    list(track(steps(), sum(case.calls(model) for case in series.cases), series.title))
    if saved:
        log.info("%d of %d predictions were already saved", len(saved), len(series.cases))


def _gives_the_same_again(model: Model, saved: Iterable[ModelCase], folder: Path) -> bool:
    """Repeats one call, of the case with the largest file: different models may well agree on an empty mask."""
    case = max(saved, key=lambda case: (folder / case.file_name).stat().st_size)
    path = folder / case.file_name
    try:
        result = next(case.results(model))
    except OutOfMemoryError as error:
        raise PredictorError([error.about(case.name)]) from None
    except BadFileError:
        return False
    if path.suffix != ".npy":
        return case.file_content([result]) == path.read_bytes()
    rows = np.load(path)[: len(result)]
    return rows.shape == result.shape and np.allclose(rows, result, rtol=_ROUNDING, atol=1e-12)
