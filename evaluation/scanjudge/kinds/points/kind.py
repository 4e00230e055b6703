"""The points kind's record. Its cases are read together, as one file may hold them all."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from scanjudge.contract.definition import Definition
from scanjudge.contract.kind import Kind, Sharing
from scanjudge.contract.offers import Audit, Recognition, Starter, StarterLines, quoted
from scanjudge.contract.readers.points import AXES, PointList
from scanjudge.contract.task import PREDICTION, Case, Context, Input, Task
from scanjudge.core.errors import ChallengeError, Finding, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.core.types import Record
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.kinds.points.evidence import restore
from scanjudge.kinds.points.gather import gather, part_of_limit
from scanjudge.kinds.points.metrics import METRICS, OF_MODE, FrocSettings
from scanjudge.kinds.points.predictions import PointFiles, Predictions
from scanjudge.kinds.points.references import Reading, ReferenceFiles, References, reference_names
from scanjudge.kinds.points.report import REPORT
from scanjudge.kinds.points.spec import DETECTION, LANDMARKS, ONLY_IN_MODE, PointsSpec
from scanjudge.results.cases import WHOLE
from scanjudge.results.keys import Key

PointsTask = Task[PointsSpec, References]
_USUAL_METRICS = {DETECTION: ["f1", "precision", "recall"], LANDMARKS: ["mre", "sdr"]}
_MANY_POINTS, _RESAMPLES_OF_MANY = 100_000, 100
_SNIFFED_BYTES = 4096
_COORDINATES = re.compile(rb"\b(coord)?x(_..)?\W+(coord)?y(_..)?\b")


def _stated_mode(folder: TaskFolder, spec: PointsSpec) -> str | None:
    """As task.yaml has it, or as the settings and metrics imply it."""
    mode = folder.info.mode
    if mode and mode not in OF_MODE:
        raise ChallengeError(
            f"task.mode {mode!r} is unknown{did_you_mean(mode, OF_MODE)}; there are {excerpt(OF_MODE)}."
        )
    stated = {name for name in spec.model_fields_set if getattr(spec, name) is not None}.union(spec.metrics or ())
    for other, metrics in OF_MODE.items():
        if used := stated.intersection([*ONLY_IN_MODE[other], *(metric.name for metric in metrics)]):
            if mode not in (None, other):
                raise ChallengeError(f"Task {folder.id} is in the mode {mode}, and `{min(used)}` is for {other} only.")
            mode = other
    return mode


def _unstated(spec: PointsSpec, mode: str | None) -> list[str]:
    """What the files cannot tell."""
    lines = [] if spec.unit else ["`unit`, which is mm, um or px"]
    if mode == DETECTION and not spec.radius:
        lines.append("`radius`, such as `7.5 um` or `15 px`")
    if mode == LANDMARKS and spec.on_missing == "worst" and not spec.worst_error:
        lines.append("`worst_error`, such as `100 mm`, since on_missing is worst")
    if spec.file_per_class and not spec.classes:
        lines.append("`classes`, since file_per_class is set")
    return lines


def _require_stated(folder: TaskFolder, spec: PointsSpec, mode: str | None) -> list[Finding]:
    """`init` writes the lines to fill in, and so only warns."""
    unstated = _unstated(spec, mode)
    cause = f"eval_spec.yaml of task {folder.id} must state {'; and '.join(unstated)}"
    if unstated and not folder.initialising:
        raise ChallengeError(f"The {cause}. `scanjudge init DIR --kind points` writes that file if there is none.")
    return [Finding.general(cause, fix="Then run `init` again, for the participants' pack.")] if unstated else []


def load(definition: Definition) -> PointsTask:
    folder, spec = definition.folder, definition.spec(PointsSpec)
    mode = _stated_mode(folder, spec)
    _require_stated(folder, spec, mode)
    froc = definition.select(["froc"]).settings_of(definition.available["froc"], WHOLE)
    assert isinstance(froc, FrocSettings)
    has_froc = "froc" in (spec.metrics or ())
    if has_froc and spec.area_unit and "false_positives_per" not in froc.model_fields_set:
        raise ChallengeError(f"Task {folder.id} has an `area_unit`, so state `false_positives_per`: mm2, or case.")
    reading = Reading(folder, spec, mode, needs_area=has_froc and froc.false_positives_per == "mm2")
    truth = reading.references()
    notices = [*_require_stated(folder, spec, truth.mode), *truth.notices]
    predictions = _predictions(folder.id, spec, truth, has_froc)
    inputs = {"reference": Input(reading.reader, ReferenceFiles()), PREDICTION: Input(predictions, PointFiles())}
    names = spec.metrics or _USUAL_METRICS[truth.mode]
    task = definition.task(spec, inputs, truth, metrics=names, cases=truth.cases, narrow=References.only)
    if task.truth.cases and not task.truth.cloud.case.size:
        raise ChallengeError(f"The cases of task {folder.id} have no marked point, so there is nothing to score.")
    metrics = [replace(each, unit=truth.scale.of_distances) if each.name == "mre" else each for each in task.metrics]
    if len(task.truth.cloud.case) > _MANY_POINTS:
        metrics = [replace(each, resamples=min(each.resamples, _RESAMPLES_OF_MANY)) for each in metrics]
    predictions = predictions.model_copy(update={"left_out": tuple(task.rules.left_out)})
    return replace(
        task,
        spec=spec,
        selection=replace(task.selection, metrics=tuple(metrics)),
        keys=[*task.keys, *_keys_of_parts(task)],
        inputs={**inputs, PREDICTION: Input(predictions, PointFiles())},
        rules=task.rules.model_copy(update={"reader": predictions}),
        notices=notices,
    )


def _predictions(task: str, spec: PointsSpec, truth: References, has_froc: bool) -> Predictions:
    roles = ["case", "landmark"] if truth.mode == LANDMARKS else ["case", "confidence"]
    roles += ["class"] if truth.mode == DETECTION and (truth.labels or spec.ignored_classes) else []
    return Predictions(
        task=task,
        form=PointList(unit=spec.unit, coordinates=truth.coordinates or None, roles=tuple(roles), columns=spec.columns),
        labels=dict(truth.labels),
        are_landmarks=truth.mode == LANDMARKS,
        may_lack_landmarks=spec.worst_error is not None,
        ignored_classes=tuple(spec.ignored_classes),
        file_per_class=spec.file_per_class,
        needs_confidence=has_froc or spec.threshold is not None or spec.matching == "by_confidence",
        needs_probability=spec.threshold is not None,
        knows_all_cases=truth.knows_all_cases,
    )


def _keys_of_parts(task: PointsTask) -> list[Key]:
    """A class or landmark has keys if the ground truth marks it anywhere, or is still to be mounted."""
    truth = task.truth
    marked = set(np.unique(truth.cloud.label).tolist())
    names = [name for label, name in enumerate(truth.labels.values()) if label in marked or not truth.cases]
    parts = {"sdr": list(dict.fromkeys(map(part_of_limit, task.spec.success_within)))}
    of_labels = names if len(truth.labels) > 1 else []
    built_in = [metric for metric in task.metrics if not metric.plugin]
    return [metric.score_key.of_part(part) for metric in built_in for part in parts.get(metric.name, of_labels)]


def keep(case: Case, spec: PointsSpec) -> Record:
    cloud, failed = case[PREDICTION]
    return {**vars(cloud), "failed": failed}


def audit(task: PointsTask, context: Context) -> list[Finding]:
    truth = task.truth
    marked = set(np.unique(truth.cloud.label).tolist())
    if truth.cases and (absent := [name for label, name in enumerate(truth.labels.values()) if label not in marked]):
        return [
            Finding.general("some classes or landmarks are marked nowhere, so they are not scored", excerpt(absent))
        ]
    return []


def write_perfect(task: PointsTask, target: Path) -> None:
    """A landmark that a reference lacks may lie anywhere."""
    truth = task.truth
    cloud, names = truth.cloud, list(truth.labels) or [""]
    rows = list(zip(cloud.case.tolist(), cloud.label.tolist(), cloud.coordinates.tolist(), strict=True))
    if truth.mode == LANDMARKS:
        absent = np.argwhere(cloud.counts(len(truth.cases), len(names)) == 0).tolist()
        rows += [(case, label, [0] * truth.axes) for case, label in absent]
    header = ["case", "landmark" if truth.mode == LANDMARKS else "class", *AXES[: truth.axes], "confidence"]
    with (target / "predictions.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(header)
        table.writerows([truth.cases[case], names[label], *point, 1] for case, label, point in rows)


def fits(folder: TaskFolder) -> bool:
    """Without images beside them: JSON that has `points`, or a table that starts with the columns x and y."""
    names = list(reference_names(folder))[:3]
    if any(Path(name).stem.casefold() == "labels" for name in names) or not names or folder.references:
        return False
    starts = []
    for name in names:
        with (folder.data / name).open("rb") as file:
            starts.append(file.read(_SNIFFED_BYTES).lower())
    return any(b'"points"' in start or _COORDINATES.search(start.partition(b"\n")[0]) for start in starts)


def starter_lines(task: PointsTask) -> StarterLines:
    truth = task.truth
    stated = (
        f" [{', '.join(truth.coordinates)}]  #" if truth.coordinates else "  # State it: [x, y, unused] or [x, y, z]:"
    )
    lines = [
        "unit:  # State it: mm, um or px, for the coordinates of both sides",
        "# spacing_mm: 0.1  # a pixel's size; or {x: 0.1, y: 0.2}; or `reference`, for its column spacing_mm",
        f"coordinates:{stated} what a point in JSON lists",
        "# columns: {class: name}  # for a column that has none of the usual names",
    ]
    if truth.mode == LANDMARKS:
        lines += [
            f"landmarks: {quoted(list(truth.labels))}",
            "success_within: [2 mm]  # each gives a key, and SDR is their mean",
            "# worst_error: 100 mm  # what a failed case's landmarks get under `on_missing: worst`",
        ]
    else:
        lines += [
            "radius:  # State it with its unit, as in 7.5 um or 15 px; or `reference`, for its column diameter",
            f"classes: {quoted(list(truth.labels))}" if truth.labels else "# classes: [tumour, immune]",
            "matching: optimal  # or by_distance, by_confidence, by_reference, nearest, any",
            "# threshold: 0.5  # F1, precision and recall then count only points of at least this confidence",
        ]
    lines.append(f"# Any of: {', '.join(metric.name for metric in OF_MODE[truth.mode])}")
    lines.append(f"metrics: [{', '.join(metric.name for metric in task.metrics)}]")
    return StarterLines(lines, [f"mode: {truth.mode}  # detection or landmarks"], has_metrics=True)


KIND = Kind(
    name="points",
    title="Points",
    spec=PointsSpec,
    load=load,
    metrics=METRICS,
    gather=gather,
    sharing=Sharing(restore, keep),
    offers=[
        Recognition(fits),
        Starter(starter_lines),
        Audit(stand_ins=(), of_references=audit, write_perfect=write_perfect),
        REPORT,
    ],
)
