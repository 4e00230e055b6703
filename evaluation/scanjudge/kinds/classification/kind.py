"""The classification kind's record: a table of predictions against a table of labels."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

from scanjudge.contract.definition import Definition
from scanjudge.contract.evidence import Evidence
from scanjudge.contract.kind import Kind, Sharing
from scanjudge.contract.metric import Selection
from scanjudge.contract.offers import Audit, Recognition, Starter, StarterLines, quoted
from scanjudge.contract.readers.rows import PredictionFiles
from scanjudge.contract.rules import ALL_CASES, Expected
from scanjudge.contract.task import PREDICTION, Context, Gathered, Input, Scoring, Task
from scanjudge.core.errors import ChallengeError, Finding, blame_ground_truth, excerpt
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.folders import children
from scanjudge.kinds.classification.metrics import METRICS, OF_PROBABILITIES, Answers, restore, stored
from scanjudge.kinds.classification.predictions import PredictionTable
from scanjudge.kinds.classification.references import LABELS_FILE, LabelTable, References
from scanjudge.kinds.classification.report import REPORT
from scanjudge.kinds.classification.spec import ClassificationSpec, plain_mode
from scanjudge.results.cases import WHOLE, CaseTable
from scanjudge.results.keys import Key

ClassificationTask = Task[ClassificationSpec, References]
_MANY_CASES = 50_000
_RESAMPLES_OF_MANY = 100


def load(definition: Definition) -> ClassificationTask:
    folder = definition.folder
    spec = definition.spec(ClassificationSpec)
    labels = LabelTable(spec=spec, mode=plain_mode(folder.info.mode), is_new=folder.initialising or definition.inferred)
    truth = _read_labels(folder, labels)
    usual = ["kappa", "accuracy"] if truth.scheme.mode == "ordinal" else ["auroc", "f1", "balanced_accuracy"]
    names = spec.metrics or usual
    needs_probabilities = spec.for_classes_alone == "refuse" and any(name in OF_PROBABILITIES for name in names)
    predictions = PredictionTable(task=folder.id, scheme=truth.scheme, needs_probabilities=needs_probabilities)
    inputs = {"labels": Input(labels, LABELS_FILE), PREDICTION: Input(predictions, PredictionFiles())}
    task = definition.task(spec, inputs, truth, metrics=names, cases=truth.cases, narrow=_narrowed)
    if len(task.truth.cases) > _MANY_CASES:
        quicker = [replace(metric, resamples=min(metric.resamples, _RESAMPLES_OF_MANY)) for metric in task.metrics]
        task = replace(task, selection=replace(task.selection, metrics=tuple(quicker)))
    return replace(task, spec=spec, keys=[*task.keys, *_keys_of_columns(task)])


def _narrowed(truth: References, cases: list[str]) -> References:
    return truth.only(set(cases))


def _read_labels(folder: TaskFolder, labels: LabelTable) -> References:
    files = LABELS_FILE.find(folder, None).get(ALL_CASES)
    if not files:
        return labels.unmounted()
    with blame_ground_truth(files[0].name):
        truth = labels.read(files, Expected(ALL_CASES)).value
    return truth.only(None if folder.listed_cases is None else set(folder.select_cases(truth.cases)))


def _built_in_scores(selection: Selection, answers: Answers) -> dict[Key, float]:
    """Those that are defined."""
    everyone = np.ones((1, len(answers.reference)))
    return {
        metric.score_key if part is None else metric.score_key.of_part(part): float(score.draws[0])
        for metric in selection.metrics
        if not metric.plugin
        for part, score in metric.reduce(answers, everyone, selection.settings_of(metric, WHOLE)).items()
        if np.isfinite(score.draws[0])
    }


def _keys_of_columns(task: ClassificationTask) -> list[Key]:
    """The references alone decide which scores exist, and each column's first case of either sort shows it."""
    positive = task.truth.positive
    if task.truth.cases:
        reference = positive.T[np.union1d(positive.argmax(axis=1), positive.argmin(axis=1))]
    else:  # they will be mounted later, so any key may be asked for
        reference = np.eye(max(len(positive), 2), len(positive), dtype=bool)
    keys = _built_in_scores(task.selection, Answers(task.truth.scheme, reference, reference, reference.astype(float)))
    if undefined := [metric.key for metric in task.metrics if not metric.plugin and metric.score_key not in keys]:
        raise ChallengeError(
            f"Task {task.rules.id} cannot have {excerpt(undefined)}: no label of its ground truth has both a "
            "positive and a negative case."
        )
    return [key for key in keys if key.part is not None]


def gather(scoring: Scoring[ClassificationSpec, References], gathered: Gathered) -> None:
    task = scoring.task
    truth = task.truth
    facts = scoring.measured[ALL_CASES].facts
    answers = Answers.of(truth.scheme, truth.positive, facts["probability"], task.spec.threshold)
    failed = np.flatnonzero(np.isnan(facts["probability"][0]))
    gathered.table = CaseTable(failed=[truth.cases[place] for place in failed])
    gathered.evidence = Evidence(truth.cases, gathered.table, answers)
    gathered.records = stored(answers, truth.cases)
    gathered.references = {"labels": truth.digest()}
    gathered.settings["mode"] = truth.scheme.mode
    gathered.settings["kappa_weights"] = gathered.settings["kappa_weights"] or truth.scheme.usual_kappa_weights
    wanting = {metric.name: metric.key for metric in task.metrics if metric.name in OF_PROBABILITIES}
    if facts["classes_only"] and wanting:
        gathered.left_out = list(wanting) if task.spec.for_classes_alone == "leave_out" else []
        outcome = "left out" if gathered.left_out else "computed from probabilities of 0 and 1"
        cause = f"the submission holds classes only, so these were {outcome}: {excerpt(wanting.values())}"
        gathered.notices.append(Finding.general(cause, fix="Send the model's probabilities."))


def audit(task: ClassificationTask, context: Context) -> list[Finding]:
    truth = task.truth
    if not truth.cases:
        return []
    findings = []
    columns = zip(truth.scheme.columns, truth.positive, strict=True)
    if one_sided := [name for name, column in columns if column.all() or not column.any()]:
        cause = "some labels or classes have no positive or no negative case, so AUROC leaves them out"
        findings.append(Finding.general(cause, excerpt(one_sided)))
    prevalence = np.broadcast_to(truth.positive.mean(axis=1, keepdims=True), truth.positive.shape)
    scores = _built_in_scores(task.selection, Answers.of(truth.scheme, truth.positive, prevalence, task.spec.threshold))
    if shown := excerpt((f"{key.name} {score:.4g}" for key, score in scores.items() if key.part is None), 12):
        cause = f"giving every case the prevalence would score {shown} in task {task.rules.id}"
        findings.append(Finding.general(cause))
    return findings


def write_perfect(task: ClassificationTask, target: Path) -> None:
    """Its probabilities stop just short of 0 and 1, which would be taken for classes."""
    probability = task.truth.positive.T.clip(1e-9, 1 - 1e-9).tolist()
    rows = [(case, *row) for case, row in zip(task.truth.cases, probability, strict=True)]
    with (target / "predictions.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("case", *task.truth.scheme.columns), *rows])


def fits(folder: TaskFolder) -> bool:
    """Beside images, a labels.csv is more likely to name the labels of masks."""
    return any(LABELS_FILE.fits(path.name) for path in children(folder.data)) and not folder.references


def starter_lines(task: ClassificationTask) -> StarterLines:
    """`metrics` stays a comment: once it names AUROC, an entry of classes alone is refused."""
    scheme = task.truth.scheme
    lines = [f"labels: {quoted(scheme.labels)}  # the columns of the ground truth that count"]
    if scheme.classes:
        order = {"binary": "the second is the positive class", "ordinal": "from the lowest grade up"}
        lines.append(f"classes: {quoted(scheme.classes)}  # {order.get(scheme.mode, 'in any order')}")
    if not scheme.one_of_several:
        lines.append("threshold: 0.5  # a probability of at least this is a positive call")
    lines += [
        f"# Any of: {', '.join(metric.name for metric in METRICS)}",
        f"# metrics: [{', '.join(metric.name for metric in task.metrics)}]  # an entry must then allow each of them",
        "# without_probabilities: score  # computes AUROC, AP, Brier and ECE from mere classes",
    ]
    mode = f"mode: {scheme.mode}  # binary, multi_class, ordinal or multi_label"
    return StarterLines(lines, [mode], has_metrics=True)


KIND = Kind(
    name="classification",
    title="Classification",
    spec=ClassificationSpec,
    load=load,
    metrics=METRICS,
    gather=gather,
    sharing=Sharing(restore, keep=lambda case, spec: case[PREDICTION]._asdict()),
    offers=[
        Recognition(fits, is_case_file=LABELS_FILE.fits),
        Starter(starter_lines),
        Audit(stand_ins=(), of_references=audit, write_perfect=write_perfect),
        REPORT,
    ],
)
