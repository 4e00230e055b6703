"""A task's settings, and the classes or labels that its tables have."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from scanjudge.core.errors import ChallengeError
from scanjudge.core.schema import Lower, Number, OneOrMore
from scanjudge.core.types import Array
from scanjudge.ground_truth.task_files import CommonSpec, Names
from scanjudge.io.tables import plain

Mode = Literal["binary", "multi_class", "ordinal", "multi_label"]
ForClassesAlone = Literal["leave_out", "refuse", "score"]
MAX_CLASSES = 1000
_NO_RULES = ("metrics", "labels", "classes")
YES_OR_NO = {"false": "0", "true": "1", "no": "0", "yes": "1", "negative": "0", "positive": "1"}


class ClassificationSpec(CommonSpec):
    metrics: Annotated[list[Annotated[str, Lower]], Field(min_length=1), OneOrMore] | None = None
    labels: Annotated[Names, Field(min_length=1)] | None = None  # the columns of the ground truth that count
    classes: Annotated[Names, Field(min_length=2, max_length=MAX_CLASSES)] | None = None
    threshold: Annotated[Number, Field(gt=0, le=1)] = 0.5
    without_probabilities: Annotated[ForClassesAlone | None, Lower] = None

    @property
    def for_classes_alone(self) -> ForClassesAlone:
        """A metric that the organiser named is written, or the entry refused."""
        return self.without_probabilities or ("refuse" if self.metrics else "leave_out")

    def scoring(self) -> dict[str, Any]:
        """Without what only chooses the keys, or is in the references' digest."""
        settings = {name: value for name, value in super().scoring().items() if name not in _NO_RULES}
        return settings | {"without_probabilities": self.without_probabilities or "leave_out"}


def plain_class(name: str) -> str:
    return YES_OR_NO.get(plain(name), plain(name))


def class_numbers(cells: Sequence[str], classes: Sequence[str]) -> Array:
    """Each cell's place among the classes, or -1."""
    places = {plain_class(name): n for n, name in enumerate(classes)}
    known = {cell: places.get(plain_class(cell), -1) for cell in set(cells)}
    return np.array([known[cell] for cell in cells], int)


@dataclass(frozen=True)
class Scheme:
    """`labels` are the ground truth's columns: one that holds `classes`, or a 0/1 column for each label or class."""

    mode: Mode
    labels: tuple[str, ...]
    classes: tuple[str, ...] = ()  # a binary task's second class is the positive one

    @classmethod
    def of(cls, labels: Sequence[str], classes: Sequence[str], mode: str | None) -> Self:
        if len(labels) > 1 and mode == "multi_class":
            classes = classes or labels
        fitting: tuple[Mode, ...] = ("multi_label",)
        if classes:
            fitting = ("binary",) if len(classes) == 2 else ("multi_class", "ordinal")
        names_the_columns = set(map(plain, classes)) == set(map(plain, labels))
        if mode not in (None, *fitting) or (classes and len(labels) > 1 and not names_the_columns):
            raise ChallengeError(
                f"The task's mode ({mode or 'not set'}) does not fit its labels. binary has two classes, multi_class "
                "and ordinal more, in one column or in a 0/1 column each; binary and ordinal take their order from "
                "`classes`. multi_label has a 0/1 column per label and no `classes`."
            )
        if any(len(set(map(plain_class, names))) < len(names) for names in (labels, classes)):
            raise ChallengeError("eval_spec.yaml lists a label or a class twice.")
        return cls(next((fit for fit in fitting if fit == mode), fitting[0]), tuple(labels), tuple(classes))

    @property
    def one_of_several(self) -> bool:
        return self.mode in ("multi_class", "ordinal")

    @property
    def usual_kappa_weights(self) -> Literal["quadratic", "none"]:
        return "quadratic" if self.mode == "ordinal" else "none"

    @property
    def targets(self) -> tuple[str, ...]:
        """What a submitted column can be named after."""
        return self.classes or self.labels

    @property
    def columns(self) -> tuple[str, ...]:
        """What a case has a probability for."""
        return {"binary": self.classes[1:], "multi_label": self.labels}.get(self.mode, self.classes)

    @property
    def instruction(self) -> str:
        names = ", ".join(f"`{name}`" for name in self.targets)
        if self.mode == "multi_label":
            return f"Beside `case`, give a column of probabilities for each label: {names}."
        if self.mode == "binary":
            positive = self.classes[1]
            return f"Beside `case`, give a column `probability`, that of `{positive}`, or a column `class`: {names}."
        return f"Beside `case`, give a column of probabilities for each class, or one column `class`: {names}."

    def marks(self, numbers: Array) -> Array:
        """Class numbers as `[column, case]`."""
        return np.asarray(numbers == np.arange(len(self.classes))[-len(self.columns) :, None])


def plain_mode(mode: str | None) -> str | None:
    return mode and plain(mode.replace("-", " ")).replace(" ", "").replace("multi", "multi_")
