"""The regression kind's record: a table of predicted numbers against a table of measurements, or of follow-up."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

from scanjudge.contract.definition import Definition
from scanjudge.contract.evidence import OVERALL, Evidence
from scanjudge.contract.kind import Kind, Sharing
from scanjudge.contract.metric import Metric
from scanjudge.contract.offers import Audit, Recognition, Starter, StarterLines, quoted
from scanjudge.contract.readers.rows import PredictionFiles
from scanjudge.contract.rules import ALL_CASES, Expected
from scanjudge.contract.task import PREDICTION, Context, Gathered, Input, Scoring, Task
from scanjudge.core.errors import ChallengeError, Finding, blame_ground_truth, excerpt
from scanjudge.core.types import Array
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.folders import children
from scanjudge.kinds.regression.metrics import C_INDEX, MAE, METRICS, OF_ERRORS, RMSE, Numbers, restore, stored
from scanjudge.kinds.regression.predictions import NumberTable
from scanjudge.kinds.regression.references import ReferenceFile, References, ReferenceTable
from scanjudge.kinds.regression.report import REPORT
from scanjudge.kinds.regression.spec import OF_NUMBERS, OF_SURVIVAL, SURVIVAL, RegressionSpec
from scanjudge.results.cases import WHOLE, CaseTable

RegressionTask = Task[RegressionSpec, References]
_MANY_CASES = 50_000
_RESAMPLES_OF_MANY = 100


def load(definition: Definition) -> RegressionTask:
    folder = definition.folder
    spec = definition.spec(RegressionSpec)
    is_survival = _checked_mode(folder, spec) == SURVIVAL
    references = ReferenceTable(spec=spec, is_survival=is_survival)
    truth = _read_references(folder, references)
    predictions = NumberTable(
        task=folder.id,
        names=("prediction",) if is_survival else truth.targets,
        time_column=truth.targets[0] if is_survival else "",
        row_count=truth.row_count,
        **spec.model_dump(include={"unit", "value_range", "larger_means"}),
    )
    inputs = {"reference": Input(references, ReferenceFile()), PREDICTION: Input(predictions, PredictionFiles())}
    names = spec.metrics or [metric.name for metric in ([C_INDEX] if is_survival else OF_ERRORS)]
    task = definition.task(spec, inputs, truth, metrics=names, cases=truth.cases, narrow=_narrowed)
    _require_defined_scores(task)
    metrics = tuple(_for_task(metric, task) for metric in task.metrics)
    parts = truth.targets if truth.targets[1:] else ()
    of_targets = [metric.score_key.of_part(part) for metric in metrics if not metric.plugin for part in parts]
    return replace(task, selection=replace(task.selection, metrics=metrics), keys=[*task.keys, *of_targets])


def _checked_mode(folder: TaskFolder, spec: RegressionSpec) -> str | None:
    mode = folder.info.mode
    if mode not in (None, SURVIVAL):
        raise ChallengeError(f"Task {folder.id} has the mode {mode!r}. A regression has `mode: survival`, or none.")
    if foreign := [name for name in (OF_NUMBERS if mode else OF_SURVIVAL) if getattr(spec, name)]:
        fix = "Remove it." if mode else "Set `mode: survival` in task.yaml, or give `scanjudge init` that --mode."
        raise ChallengeError(f"`{foreign[0]}` does not fit the mode of task {folder.id}. {fix}")
    if mode and spec.larger_means is None:
        raise ChallengeError(
            f"Task {folder.id} must state what a larger prediction means. In eval_spec.yaml, set "
            "`larger_means: later_event` for predicted times, or `larger_means: higher_risk` for risk scores."
        )
    return mode


def _narrowed(truth: References, cases: list[str]) -> References:
    return truth.only(set(cases))


def _read_references(folder: TaskFolder, table: ReferenceTable) -> References:
    files = ReferenceFile().find(folder, None).get(ALL_CASES)
    if not files:
        return table.unmounted()
    with blame_ground_truth(files[0].name):
        truth = table.read(files, Expected(ALL_CASES)).value
    return truth.only(None if folder.listed_cases is None else set(folder.select_cases(truth.cases)))


def _require_defined_scores(task: RegressionTask) -> None:
    spec, truth, name = task.spec, task.truth, task.rules.id
    of_values = [metric.key for metric in task.metrics if metric.name != C_INDEX.name]
    of_errors = [metric.key for metric in task.metrics if metric.key in of_values and not metric.plugin]
    if spec.larger_means and of_errors:
        raise ChallengeError(f"Task {name} cannot have {excerpt(of_errors)}: a censored case's time is not known.")
    if spec.on_missing == "worst" and of_errors and not spec.value_range:
        raise ChallengeError(
            f"on_missing is worst, but an error has no worst value unless task {name} has `value_range: [low, high]` "
            "in eval_spec.yaml. Set that, or `on_missing: reject`."
        )
    wants_pairs = truth.cases and len(of_values) < len(task.metrics)
    if wants_pairs and not all(_has_comparable_pair(time, truth.event) for time in truth.values):
        raise ChallengeError(f"Task {name} cannot have CIndex: no case has an event that another case outlasts.")


def _has_comparable_pair(time: Array, event: Array) -> bool:
    first = time[event].min(initial=np.inf)
    return bool((time[event] > first).any() or (time[~event] >= first).any())


def _for_task(metric: Metric, task: RegressionTask) -> Metric:
    if metric.name in (MAE.name, RMSE.name):
        metric = replace(metric, unit=task.spec.unit)
    if len(task.truth.cases) > _MANY_CASES:
        metric = replace(metric, resamples=min(metric.resamples, _RESAMPLES_OF_MANY))
    return metric


def _numbers(task: RegressionTask, prediction: Array) -> Numbers:
    """From `prediction[target, case]`. A case of NaN has failed, and is as far off as can be."""
    truth = task.truth
    failed = np.isnan(prediction[0])
    if task.spec.value_range:
        low, high = task.spec.value_range
        prediction = np.where(failed, np.where(truth.values - low < high - truth.values, high, low), prediction)
    direction = task.spec.larger_means or "later_event"
    is_constant = np.ptp(truth.values, axis=1) == 0
    return Numbers(truth.targets, truth.values.T, prediction.T, truth.event, failed, direction, is_constant)


def gather(scoring: Scoring[RegressionSpec, References], gathered: Gathered) -> None:
    truth = scoring.task.truth
    numbers = _numbers(scoring.task, scoring.measured[ALL_CASES].facts[PREDICTION])
    gathered.table = CaseTable(failed=[truth.cases[place] for place in np.flatnonzero(numbers.failed)])
    gathered.evidence = Evidence(truth.cases, gathered.table, numbers)
    gathered.records = stored(numbers, truth.cases)
    gathered.references = {"table": truth.digest()}


def audit(task: RegressionTask, context: Context) -> list[Finding]:
    truth = task.truth
    if not truth.cases:
        return []
    if task.spec.larger_means:
        events = f"{truth.event.sum()} of the {len(truth.cases)} cases of task {task.rules.id} had the event"
        return [Finding.general(f"{events}, and the others are censored")]
    lazy = _numbers(task, np.broadcast_to(truth.values.mean(axis=1, keepdims=True), truth.values.shape))
    everyone = np.ones((1, len(truth.cases)))
    scores = {
        metric.key: metric.reduce(lazy, everyone, task.selection.settings_of(metric, WHOLE))[OVERALL].draws[0]
        for metric in task.metrics
        if not metric.plugin
    }
    shown = excerpt(f"{key} {round(score, 9) + 0.0:.4g}" for key, score in scores.items())
    findings = [Finding.general(f"giving every case the mean would score {shown} in task {task.rules.id}")]
    if constant := [name for name, is_constant in zip(truth.targets, lazy.is_constant, strict=True) if is_constant]:
        cause = "some targets have one value in all cases, so their R2 is 1 if that is hit exactly, and otherwise 0"
        findings.append(Finding.general(cause, excerpt(constant)))
    return findings


def write_perfect(task: RegressionTask, target: Path) -> None:
    truth, direction = task.truth, task.spec.larger_means
    values = truth.values
    if direction:  # a case that is censored at the time of an event has outlasted it
        _, levels = np.unique(values, return_inverse=True)
        values = (2 * levels.reshape(values.shape) - truth.event) * (1 if direction == "later_event" else -1)
    rows = [(case, *row) for case, row in zip(truth.cases, values.T.tolist(), strict=True)]
    if truth.row_count:
        rows.sort(key=lambda row: int(row[0].removeprefix("row_")))
    with (target / "predictions.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("case", *(["prediction"] if direction else truth.targets)), *rows])


def fits(folder: TaskFolder) -> bool:
    """A table alone does not tell numbers from classes, so the settings must."""
    return folder.info.mode == SURVIVAL or bool({"targets", "value_range", *OF_SURVIVAL} & folder.raw_spec.keys())


def has_table(folder: TaskFolder) -> bool:
    return any(ReferenceFile().fits(path.name) for path in children(folder.data))


def starter_lines(task: RegressionTask) -> StarterLines:
    if direction := task.spec.larger_means:
        return StarterLines([f"larger_means: {direction}"], [f"mode: {SURVIVAL}"])
    return StarterLines(
        [
            f"targets: {quoted(task.truth.targets)}  # the columns of the ground truth that count",
            "# unit: years  # told to the participants, and shown in the report",
            "# value_range: [0, 100]  # a prediction outside it is refused; `on_missing: worst` needs it",
        ]
    )


KIND = Kind(
    name="regression",
    title="Regression",
    spec=RegressionSpec,
    load=load,
    metrics=METRICS,
    gather=gather,
    sharing=Sharing(restore, keep=lambda case, spec: {PREDICTION: case[PREDICTION]}),
    offers=[
        Recognition(fits, could_read=has_table),
        Starter(starter_lines),
        Audit(stand_ins=(), of_references=audit, write_perfect=write_perfect),
        REPORT,
    ],
)
