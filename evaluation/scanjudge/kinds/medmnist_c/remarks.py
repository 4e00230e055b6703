"""What is worth telling a participant about arrays that were accepted."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum

from scanjudge.core.errors import Finding, excerpt
from scanjudge.kinds.medmnist_c.datasets import Dataset


class Remark(Enum):
    CLASS_LABELS = "class labels give BE and rBE, but an AUC needs scores and is left out"
    REPEATS_CLEAN = "a corruption's array repeats the clean one at every severity, which makes its rBE 0"
    NO_INDEX = "a table has no index column, so its rows were taken to be in the test set's order"
    NO_SUM = "the two classes' scores do not sum to 1, and only the last column counts"
    NARROW_LOGITS = "scores lie within [0, 1] like probabilities, but were read as logits"


_ADVICE = {
    Remark.CLASS_LABELS: "Send one score per class to get it.",
    Remark.REPEATS_CLEAN: "Run the model on the corrupted images.",
}


def notices(dataset: Dataset, remarks: Mapping[str, tuple[Remark, ...]]) -> list[Finding]:
    """`remarks` has those on each condition."""
    conditions = {remark: [name for name in remarks if remark in remarks[name]] for remark in Remark}
    repeated = conditions[Remark.REPEATS_CLEAN]
    if len(repeated) < len(dataset.alexnet):
        # A mild corruption may well change no class label. It always changes some score.
        conditions[Remark.REPEATS_CLEAN] = [name for name in repeated if Remark.CLASS_LABELS not in remarks[name]]
    return [
        Finding.general(remark.value, excerpt(names, 4), _ADVICE.get(remark, ""))
        for remark, names in conditions.items()
        if names
    ]
