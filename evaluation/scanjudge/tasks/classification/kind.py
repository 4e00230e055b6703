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
    scheme = task.rules.scheme
    lines = [f"labels: {quoted(scheme.labels)}  # the columns of the ground truth that count"]
    if scheme.classes:
        order = (
            "the second is the positive class" if scheme.mode == "binary" else "if ordinal, from the lowest grade up"
        )
        lines.append(f"classes: {quoted(scheme.classes)}  # check the order: {order}")
    if not scheme.one_of_several:
        lines.append("threshold: 0.5  # a probability of at least this is a positive call")
    lines.append("without_probabilities: leave_out  # AUROC, AP, Brier and ECE of mere classes; or refuse, or score")
    return Starter(lines, [f"mode: {scheme.mode}  # binary, multi_class, ordinal or multi_label"])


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
