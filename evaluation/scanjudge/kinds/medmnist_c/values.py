"""What an array's numbers are: probabilities, logits or class labels. Whatever would be misread is refused."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from scanjudge.core.errors import BadFileError, count
from scanjudge.core.types import Array
from scanjudge.io.grid import size_text
from scanjudge.kinds.medmnist_c.datasets import CLEAN, SEVERITIES, Dataset
from scanjudge.metrics.robustness import one_hot

_ROUNDING = 1e-6
_TWO_DECIMALS = 0.0051  # by how much a score may be off that was rounded for a table
_COLUMNS = "Send one score per class, or the class labels alone. An index column belongs in a CSV only."


class Remark(Enum):
    """What is worth telling a participant about an array that was accepted."""

    CLASS_LABELS = "class labels give BE and rBE, but an AUC needs scores and is left out"
    REPEATS_CLEAN = "a corruption's array repeats the clean one at every severity, which makes its rBE 0"
    NO_INDEX = "a table has no index column, so its rows were taken to be in the test set's order"
    NO_SUM = "the two classes' scores do not sum to 1, and only the last column counts"
    NARROW_LOGITS = "scores lie within [0, 1] like probabilities, but were read as logits"


class Expectation(NamedTuple):
    dataset: Dataset
    images: int
    logits: bool
    require_auc: bool = False
    check_corruptions: bool = True

    def rows(self, condition: str) -> int:
        return self.images * (1 if condition == CLEAN else SEVERITIES)

    def check_shape(self, condition: str, shape: tuple[int, ...]) -> None:
        rows = self.rows(condition)
        detail = f"found {size_text(shape) or 'one number'}, expected {rows}x{self.dataset.classes}"
        if shape[:1] != (rows,):
            fix = (
                "Clean scores have one row per test image; a corruption has five blocks of that many, severity 1 first."
            )
            raise BadFileError("array has the wrong number of rows", detail, fix)
        if len(shape) > 2 or not self.dataset.takes_columns(shape[1] if shape[1:] else 1):
            raise BadFileError("array has the wrong number of columns", detail, _COLUMNS)


class Scores(NamedTuple):
    """`probabilities` is (row, column). Class labels have become 0 and 1."""

    probabilities: Array
    remarks: tuple[Remark, ...] = ()


def interpreted(array: Array, condition: str, expected: Expectation) -> Scores:
    """All of one condition's rows, whose shape has been checked."""
    dataset, values = expected.dataset, checked_rows(array, expected)
    if _is_class_column(values, dataset) or _zeros_and_ones(values):
        if expected.require_auc:
            cause = "array holds class labels, and this challenge needs scores for its AUC"
            raise BadFileError(cause, fix=f"Send each class's {'logit' if expected.logits else 'probability'}.")
        return Scores(_from_labels(values, dataset), (Remark.CLASS_LABELS,))
    if values.shape[1] == 2:
        _refuse_a_class_beside_a_score(values)
    if expected.logits:
        return _from_logits(values, condition, expected)
    return Scores(values, (Remark.NO_SUM,) if values.shape[1] == 2 and not _sum_to_one(values) else ())


def checked_rows(array: Array, expected: Expectation) -> Array:
    """Any number of rows as floats (row, column), after the checks that each row can fail by itself."""
    dataset, values = expected.dataset, array.reshape(len(array), -1)
    if values.dtype != np.float32:
        with np.errstate(over="ignore", invalid="ignore"):
            values = values.astype(np.float64, copy=False)
    low, high = values.min(), values.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        bad = ~np.isfinite(values)
        detail = f"{count(int(bad.sum()), 'value')}, the first in row {int(bad.any(axis=1).argmax())}"
        raise BadFileError("scores hold NaN or infinite values", detail, "Write a number for every image and class.")
    if _is_class_column(values, dataset):
        if not np.isin(values, np.arange(dataset.classes)).all():
            detail = (
                f"found values from {low:.4g} to {high:.4g}, expected whole numbers from 0 to {dataset.classes - 1}"
            )
            raise BadFileError("a single column does not hold this dataset's class labels", detail, _COLUMNS)
    elif not expected.logits and not _within_zero_and_one(values):
        fix = "Send probabilities, after softmax or sigmoid, or class labels that count from 0."
        raise BadFileError("scores lie outside [0, 1]", f"from {low:.4g} to {high:.4g}", fix)
    return values


def _is_class_column(values: Array, dataset: Dataset) -> bool:
    return values.shape[1] == 1 and not dataset.thresholded


def _zeros_and_ones(values: Array) -> bool:
    return all(np.all((some == 0) | (some == 1)) for some in (values[:64], values))  # a few rows mostly tell


def _within_zero_and_one(values: Array) -> bool:
    return bool(values.min() >= -_ROUNDING and values.max() <= 1 + _ROUNDING)


def _sum_to_one(values: Array) -> bool:
    return bool(np.all(np.abs(values.sum(axis=1) - 1) <= values.shape[1] * _TWO_DECIMALS))


def _from_labels(values: Array, dataset: Dataset) -> Array:
    if _is_class_column(values, dataset):
        return one_hot(values, dataset.classes)
    if values.shape[1] == 2 and not _sum_to_one(values):
        fix = "Send the predicted class alone, without the true one."
        raise BadFileError("two columns of 0 and 1 do not mark one class in each row", fix=fix)
    return values


def _refuse_a_class_beside_a_score(values: Array) -> None:
    first, last = values.T
    if not first.any() and last.min() < 0.5:
        return  # a filler beside the positive class's score: a winner's confidence is never that low
    if (_zeros_and_ones(first) or _zeros_and_ones(last)) and not _sum_to_one(values):
        cause = "one column holds only 0 and 1 and the rows do not sum to 1, so this is a class beside its confidence"
        raise BadFileError(cause, fix="Send the scores of classes 0 and 1, that of class 1 alone, or the class alone.")


def _from_logits(values: Array, condition: str, expected: Expectation) -> Scores:
    from scipy.special import expit, softmax

    independent = expected.dataset.multi_label or values.shape[1] == 1
    remarks: tuple[Remark, ...] = ()
    if _within_zero_and_one(values):
        # Under a heavy corruption true logits can shrink to so narrow a range. On clean images they do not.
        # On one side of 0.5, either reading gives all images one class.
        readings_differ = expected.check_corruptions and values.min() < 0.5 < values.max()
        are_probabilities = (condition == CLEAN or readings_differ) if independent else _sum_to_one(values)
        if are_probabilities:
            fix = "Send the scores from before the softmax or sigmoid."
            raise BadFileError("scores are probabilities, and this challenge takes logits", "all lie in [0, 1]", fix)
        remarks = (Remark.NARROW_LOGITS,)
    values = values.astype(np.float64)
    return Scores(expit(values) if independent else softmax(values, axis=1), remarks)
