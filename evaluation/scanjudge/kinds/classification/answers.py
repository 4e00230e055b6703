"""An entry's answers beside the references: the evidence that all metrics share, and its stored form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np

from scanjudge.contract.evidence import Evidence
from scanjudge.core.types import Array, Record
from scanjudge.kinds.classification.spec import Scheme
from scanjudge.metrics.classification import Choices, Columns
from scanjudge.results.cases import WHOLE
from scanjudge.results.entries import Entry

_STORED = "answers"


@dataclass(frozen=True)
class Answers:
    """What a metric is given. Arrays are (case, column), and `scheme.columns` names the columns."""

    scheme: Scheme
    reference: Array  # boolean
    prediction: Array  # boolean
    probability: Array
    failed: Array | None = None  # [case], if any has

    @classmethod
    def of(cls, scheme: Scheme, positive: Array, probability: Array, threshold: float) -> Answers:
        """From `[column, case]`. A case of NaN has failed: it is wrong with certainty, and as far off as can be."""
        failed = np.isnan(probability[0])
        probability = np.where(failed, ~positive, probability)
        called = probability >= threshold
        if scheme.one_of_several:
            last = len(positive) - 1
            farthest = np.where(2 * positive.argmax(axis=0) < last, last, 0)
            called = scheme.marks(np.where(failed, farthest, probability.argmax(axis=0)))
        return cls(scheme, positive.T, called.T, probability.T, failed if failed.any() else None)

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.reference.T, self.prediction.T, self.probability.T, self.failed)

    @cached_property
    def choices(self) -> Choices | None:
        return Choices(self.columns) if self.scheme.one_of_several else None

    def among(self, picks: Array) -> Answers:
        failed = None if self.failed is None else self.failed[picks]
        return Answers(self.scheme, self.reference[picks], self.prediction[picks], self.probability[picks], failed)

    def subjects(self) -> list[tuple[str, Answers]]:
        """A private copy, so that a plug-in can change nothing that others see."""
        return [(WHOLE, self.among(np.arange(len(self.reference))))]


def stored(answers: Answers, cases: Sequence[str]) -> dict[str, Record]:
    arrays = {"reference": answers.reference, "prediction": answers.prediction, "probability": answers.probability}
    if answers.failed is not None:
        arrays["unanswered"] = answers.failed
    return {_STORED: {"scheme": asdict(answers.scheme), "cases": cases, **arrays}}


def restore(entry: Entry, task: str) -> Evidence:
    """The cases are sorted by id, as the references are, so all entries share their resamples."""
    record = entry.resampling(task, _STORED, " with --details")
    scheme = Scheme(**record["scheme"])
    answers = Answers(
        scheme, record["reference"], record["prediction"], record["probability"], record.get("unanswered")
    )
    return Evidence(record["cases"], entry.tasks[task].cases, answers)
