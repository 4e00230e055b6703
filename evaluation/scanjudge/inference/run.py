"""Runs a predictor over a benchmark's cases, saves the label maps and hands them to `evaluate`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from scanjudge.bundles import find_bundle
from scanjudge.core.console import log, track
from scanjudge.core.errors import BadFileError, MissingDataError, UsageError, blame_ground_truth
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import LAYOUTS, Templates, as_layout
from scanjudge.ground_truth.splits import check_split, require_splits
from scanjudge.inference.cases import Case, find_cases
from scanjudge.inference.hosts import InChild, InProcess
from scanjudge.inference.identity import ModelFiles
from scanjudge.inference.loading import model_folder
from scanjudge.inference.predictors import Predictor, PredictorError
from scanjudge.inference.resume import Ledger
from scanjudge.io.grid import align
from scanjudge.organiser.prepare import for_the_organiser
from scanjudge.pipeline import evaluate
from scanjudge.results.folder import set_aside, writing_to
from scanjudge.results.model import Result
from scanjudge.tasks.challenge import load_task, readable_ground_truth
from scanjudge.tasks.segmentation.rules import SegmentationRules
from scanjudge.tasks.segmentation.spec import SegmentationSpec
from scanjudge.tasks.segmentation.task import require_scorable
from scanjudge.tasks.segmentation.values import LabelRules

PREDICTIONS = "predictions"


def predict(
    model: Predictor | str | Path,
    benchmark: str | Path,
    data_root: str | Path,
    output: str | Path,
    *,
    revision: str | None = None,
    templates: Templates = None,
    split: str = "test",
    timeout_s: float = 600,
    load_timeout_s: float = 600,
    batch_size: int | None = None,
    on_missing: str | None = None,
    score: bool = True,
    workers: int | None = None,
    report: bool = False,
) -> Result | None:
    """The arguments are the options of `scanjudge predict`; `model` may also be a predictor object."""
    check_split(split)
    if on_missing not in (None, "reject", "worst"):
        raise UsageError(f"on_missing must be reject or worst, got {on_missing!r}.")
    bundle, root, output = find_bundle(benchmark), Path(data_root).absolute(), Path(output).absolute()
    place = TaskFolder(root, bundle, split=split, reveal=True)
    require_scorable(place)
    set_aside(output)
    with for_the_organiser():
        if not root.is_dir():
            raise MissingDataError(f"The data root {root} does not exist.")
        with readable_ground_truth():
            names = require_splits(bundle, root)[split]
            if not names:
                raise UsageError(f"The manifest's {split} split has no cases.")
            layout = as_layout(templates) or place.root.detect(by_images=True) or LAYOUTS["brats"]
            cases = find_cases(place.root, layout, names, need_labels=score)
        spec = place.spec(SegmentationSpec)
        if score:
            rules = load_task(TaskFolder(root, bundle, layout, split, reveal=True)).rules
            assert isinstance(rules, SegmentationRules)
            _require_same_grids(cases, rules)
            labels = rules.labels
        else:
            free = spec.label_space is None or "instance" in (place.info.mode or "")
            labels = LabelRules(None if free else (0, *(spec.label_space or ())), spec.label_map)

        if isinstance(model, str | Path):
            home = model_folder(model, revision)
            host: InChild | InProcess = InChild(home, timeout_s, load_timeout_s, batch_size)
        elif callable(getattr(model, "predict", None)):
            home, host = None, InProcess(model)
        else:
            raise UsageError(f"A predictor needs a predict(image) method, which {type(model).__name__} lacks.")
        with writing_to(output):
            previous = output / f"{PREDICTIONS}.previous"
            files = ModelFiles(home, (output, output / PREDICTIONS, previous, root)) if home else None
            ledger = Ledger(output / PREDICTIONS, previous, files)
        with closing(host):
            _predict_all(host, cases, labels, output / PREDICTIONS, ledger, (on_missing or spec.on_missing) == "worst")
        if not score:
            log.info("The predictions are in %s", output / PREDICTIONS)
            return None
        return evaluate(
            output / PREDICTIONS,
            root,
            output=output,
            benchmark=bundle,
            layout=layout,
            split=split,
            on_missing=on_missing,
            workers=workers,
            report=report,
        )


def _require_same_grids(cases: Sequence[Case], rules: SegmentationRules) -> None:
    for case in cases if rules.geometry == "strict" else ():
        with blame_ground_truth(case.name):
            try:
                align(rules.cases[case.name], case.grid)
            except BadFileError as error:
                raise BadFileError("the image and its label lie on different grids", error.detail) from None


def _predict_all(
    host: InChild | InProcess, cases: Sequence[Case], labels: LabelRules, folder: Path, ledger: Ledger, go_on: bool
) -> None:
    resumed = 0
    for case in track(cases, len(cases), "Predicting"):
        images_key = ledger.images_key(case)
        if ledger.has(case, images_key):
            resumed += 1
            continue
        image = case.image()
        try:
            result = case.checked(host.predict(image), labels)
            with writing_to(folder):
                case.save(result, folder)
                ledger.add(case, images_key)
        except BaseException as error:
            with writing_to(folder):
                ledger.save()
            if not isinstance(error, BadFileError):
                raise
            if not go_on:
                raise PredictorError([error.about(case.name)]) from error.__cause__
            log.warning("%s", error.about(case.name))
    if resumed:
        log.info("%d of %d predictions were already saved", resumed, len(cases))
