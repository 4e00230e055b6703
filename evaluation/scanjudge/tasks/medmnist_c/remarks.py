"""What is worth telling a participant about arrays that were accepted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum

from scanjudge.core.errors import Finding, excerpt
from scanjudge.tasks.medmnist_c.datasets import Dataset


class Remark(Enum):
    CLASS_LABELS = "class labels give BE and rBE, but an AUC needs scores and is left out"
    REPEATS_CLEAN = "a corruption's array repeats the clean one at every severity, which makes its rBE 0"
    NO_INDEX = "a table has no index column, so its rows were taken to be in the test set's order"
    NO_SUM = "the two classes' scores do not sum to 1, and only the last column counts"
    NARROW_LOGITS = "scores lie within [0, 1] like probabilities, but were read as logits"
    ONE_CLASS = "every clean image is given the same class"


_ADVICE = {
    Remark.CLASS_LABELS: "Send one score per class to get it.",
    Remark.REPEATS_CLEAN: "Run the model on the corrupted images.",
    Remark.ONE_CLASS: "Check the model's input range, and that the scores are not just the winner's confidence.",
}


def notices(case: str, dataset: Dataset, parts_by_remark: Mapping[str, Sequence[str]]) -> list[Finding]:
    """`parts_by_remark` goes by each remark's name."""
    parts = {remark: parts_by_remark.get(remark.name, ()) for remark in Remark}
    if len(parts[Remark.REPEATS_CLEAN]) < len(dataset.alexnet):
        # A mild corruption may well change no class label. It always changes some score.
        parts[Remark.REPEATS_CLEAN] = [p for p in parts[Remark.REPEATS_CLEAN] if p not in parts[Remark.CLASS_LABELS]]
    return [
        Finding(case, remark.value, excerpt(own, 4), _ADVICE.get(remark, "")) for remark, own in parts.items() if own
    ]
