"""The classification kind's record, and its starter files."""

from __future__ import annotations

from pathlib import Path

from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.folders import children
from scanjudge.tasks.classification.labels import ClassificationSpec
from scanjudge.tasks.classification.metrics import METRICS
from scanjudge.tasks.classification.resampling import resample
from scanjudge.tasks.classification.rules import ClassificationRules
from scanjudge.tasks.classification.task import ClassificationTask, is_labels_file, load
from scanjudge.tasks.kind import Kind, Starter, quoted


def recognises(folder: TaskFolder) -> bool:
    """Beside images, a labels.csv is more likely to name the labels of masks."""
    return any(is_labels_file(path.name) for path in children(folder.data)) and not folder.references


def starter(task: ClassificationTask) -> Starter:
    """`metrics` stays a comment: once it names AUROC, an entry of classes alone is refused."""
    scheme = task.rules.scheme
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
    return Starter(lines, [f"mode: {scheme.mode}  # binary, multi_class, ordinal or multi_label"], metrics=())


KIND = Kind(
    name="classification",
    title="Classification",
    load=load,
    rules=ClassificationRules,
    spec=ClassificationSpec,
    metrics=METRICS,
    part_title="label",
    has_worst_values=True,
    recognises=recognises,
    is_case_file=is_labels_file,
    starter=starter,
    resample=resample,
    section=Path(__file__).with_name("section.html"),
)
