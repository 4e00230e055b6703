"""Refuses scores that would be misread: numbers of an unclear kind, or rows that cannot be the corrupted images'.

An array holds probabilities, logits or class labels. A corruption's rows are judged by the clean ones, with no label.
"""

from enum import Enum
from typing import NamedTuple, Self

import numpy as np

from scanjudge.core.errors import BadFileError, count, excerpt
from scanjudge.core.types import Array
from scanjudge.io.grid import size_text
from scanjudge.kinds.medmnist_c.datasets import CLEAN, SEVERITIES, Dataset
from scanjudge.metrics.robustness import one_hot

_ROUNDING = 1e-6
_TWO_DECIMALS = 0.0051  # by how much a score may be off that was rounded for a table
_COLUMNS = "Send one score per class, or the class labels alone. An index column belongs in a CSV only."
_RERUN_NOISE = 1e-3  # of the scores' spread: by how much a model's scores for the same image may differ
_ONE_DECIMAL = 0.06  # by how much the coarsest rounding moves a probability
_LITTLE_NOISE = 0.1  # likewise, on average, if that noise does not grow with the severity
_GROWTH = 1.3  # the least by which the two highest severities move the scores further than the two lowest
_SATURATED = 1e-6
_SAMPLE = 256  # images
_SIGNIFICANT = 4.5  # standard errors
_MARGIN = 1 / 3  # of a perfect match: more than a drift over the severities gives
_BATCH_SIZES = 2 ** np.arange(10)  # of a loop that takes a batch through all severities; 1 orders the rows by image
_ORDER = "Give all images at severity 1, then all at severity 2, and so on, each time in the clean rows' order."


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
    return values.shape[1] == 1 and not dataset.thresholds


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


class Agreement(NamedTuple):
    """How one corruption's rows compare with the clean ones."""

    repeats_clean: bool
    must_differ: bool  # class labels and a constant may well survive a corruption
    gains: Array  # (comparison, image): how much better another order matches the clean row than the stated one does
    follows_other_images: bool

    @classmethod
    def of(cls, clean: Array, corrupted: Array) -> Self:
        """Both are probabilities, as (row, column)."""
        columns = min(clean.shape[1], corrupted.shape[1])  # one may lack class 0
        clean, corrupted = clean[:, -columns:], corrupted[:, -columns:]
        blocks = corrupted.reshape(SEVERITIES, len(clean), columns)
        repeats_calls = _repeats_calls(clean, blocks)
        repeats = repeats_calls or _repeats(clean, blocks)
        must_differ = repeats_calls or (repeats and _are_graded(clean) and _are_graded(blocks[0]))

        images = np.linspace(0, len(clean) - 1, min(len(clean), _SAMPLE)).astype(int)
        # A severity may shift all scores alike, which says nothing about the order.
        means = blocks[:, images].mean(axis=1, keepdims=True, dtype=np.float64)
        stated = blocks[:, images] - means
        original = clean[images] - clean[images].mean(axis=0, dtype=np.float64)
        rows = _rows_by_batch(images, len(clean))
        reordered = corrupted[rows] - means[rows // len(clean), 0]
        over_all = reordered.sum(axis=1) - stated.sum(axis=0)
        # Where the images are sorted by class, those means hold most of the signal. Severity 1 shows it without them.
        mildest = corrupted[rows[:, 0]] - corrupted[rows[:, 0]].mean(axis=1, keepdims=True, dtype=np.float64)
        gains = (np.concatenate([over_all, mildest - stated[0] - _MARGIN * original]) * original).sum(axis=2)
        return cls(repeats, must_differ, gains, _follows_other_images(original, stated[0], stated[1]))


def require_consistent(corruptions: dict[str, Agreement]) -> None:
    """A model may be blind to a few corruptions or be thrown by them, but not by most."""
    most = len(corruptions) // 2 + 1
    repeated = [name for name, agreement in corruptions.items() if agreement.must_differ]
    if len(repeated) >= most:
        cause = "the corruptions' scores repeat the clean ones at every severity"
        raise BadFileError(cause, excerpt(repeated, 4), "Run the model on the corrupted images.")

    interleaved = [name for name, agreement in corruptions.items() if _is_significant(agreement.gains)]
    if interleaved or _is_significant(np.sum([agreement.gains for agreement in corruptions.values()], axis=0)):
        cause = "rows are ordered by image or by batch, not by severity, as the clean rows show"
        raise BadFileError(cause, excerpt(interleaved, 4), _ORDER)

    permuted = [name for name, agreement in corruptions.items() if agreement.follows_other_images]
    if len(permuted) >= most:
        cause = "the severities agree with one another but not with the clean rows, so the images' order differs"
        raise BadFileError(cause, excerpt(permuted, 4), _ORDER)


def _repeats(clean: Array, blocks: Array) -> bool:
    """Rounding or another type moves all five copies alike, and added noise moves them equally far."""
    for rows in (np.s_[:64], np.s_[:]):  # a few rows mostly tell
        moves = np.abs(blocks[:, rows] - clean[rows])
        if moves.max() > _ONE_DECIMAL:
            return False
    if _are_copies(clean, blocks):
        return True
    by_severity = moves.mean(axis=(1, 2))
    is_little = by_severity.max() <= _LITTLE_NOISE * np.abs(clean - clean.mean(axis=0)).mean()
    return bool(is_little and by_severity[-2:].sum() <= _GROWTH * by_severity[:2].sum())


def _are_copies(clean: Array, blocks: Array) -> bool:
    noise = _RERUN_NOISE * clean[:_SAMPLE].std(axis=0).max() + 1e-9
    return all(np.abs(blocks[1:, rows] - blocks[0, rows]).max() <= noise for rows in (np.s_[:64], np.s_[:]))


def _repeats_calls(clean: Array, blocks: Array) -> bool:
    """Whether one side holds scores, and the other just the classes that those give, at every severity."""
    return _are_copies(clean, blocks) and (_are_calls_of(clean, blocks[0]) or _are_calls_of(blocks[0], clean))


def _are_calls_of(scores: Array, calls: Array) -> bool:
    """By the highest score, or by a threshold for each column."""
    called = calls == calls.max()
    has_two_values = np.all(called | (calls == calls.min()))
    if not has_two_values or np.all(called == called[0]) or not _are_graded(scores):
        return False
    lowest_called = np.where(called, scores, np.inf)
    highest_other = np.where(called, -np.inf, scores)
    axes = (0, 1) if scores.shape[1] > 1 else (0,)
    return any(np.all(lowest_called.min(axis=axis) >= highest_other.max(axis=axis)) for axis in axes)


def _are_graded(scores: Array) -> bool:
    is_constant = np.ptp(scores, axis=0).max() <= _SATURATED
    return not is_constant and bool(np.minimum(scores, 1 - scores).max() > _SATURATED)


def _rows_by_batch(images: Array, total: int) -> Array:
    """Where each image's rows would lie, as (batch size, severity, image)."""
    sizes = _BATCH_SIZES[:, None, None]
    first = images // sizes * sizes
    length = np.minimum(sizes, total - first)
    return np.asarray(SEVERITIES * first + np.arange(SEVERITIES)[:, None] * length + images - first)


def _is_significant(terms: Array) -> bool:
    """Whether any row's sum is above 0. Scaled by the terms themselves, so that a few large ones prove nothing."""
    return bool(np.any(terms.sum(axis=-1) > _SIGNIFICANT * np.linalg.norm(terms, axis=-1) + 1e-12))


def _follows_other_images(clean: Array, first: Array, second: Array) -> bool:
    """Severity 1 is about as close to the clean images as to severity 2. All three are centred."""
    if min(np.abs(scores).max() for scores in (clean, first, second)) <= _SATURATED:
        return False
    with_second, with_clean = np.corrcoef([first.ravel(), second.ravel(), clean.ravel()])[0, 1:]
    return _is_significant((first * second).sum(axis=1)) and bool(with_second > max(0.5, 3 * abs(with_clean)))
