"""Whether the corruptions' scores can be those of the corrupted images. The clean scores tell; no label is used."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scanjudge.core.errors import BadFileError, excerpt
from scanjudge.core.types import Array
from scanjudge.kinds.medmnist_c.datasets import SEVERITIES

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


class Agreement(NamedTuple):
    """How one corruption's rows compare with the clean ones."""

    repeats_clean: bool
    must_differ: bool  # class labels and a constant may well survive a corruption
    gains: Array  # (comparison, image): how much better another order matches the clean row than the stated one does
    follows_other_images: bool

    @classmethod
    def of(cls, clean: Array, corrupted: Array) -> Agreement:
        """Both are probabilities, as (row, column)."""
        columns = min(clean.shape[1], corrupted.shape[1])  # one may lack class 0
        clean, corrupted = clean[:, -columns:], corrupted[:, -columns:]
        blocks = corrupted.reshape(SEVERITIES, len(clean), columns)
        repeats = _repeats(clean, blocks)
        must_differ = repeats and _are_graded(clean) and _are_graded(blocks[0])
        if _repeats_calls(clean, blocks):
            repeats = must_differ = True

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
    rows: Array = SEVERITIES * first + np.arange(SEVERITIES)[:, None] * length + images - first
    return rows


def _is_significant(terms: Array) -> bool:
    """Whether any row's sum is above 0. Scaled by the terms themselves, so that a few large ones prove nothing."""
    return bool(np.any(terms.sum(axis=-1) > _SIGNIFICANT * np.linalg.norm(terms, axis=-1) + 1e-12))


def _follows_other_images(clean: Array, first: Array, second: Array) -> bool:
    """Severity 1 is about as close to the clean images as to severity 2. All three are centred."""
    if min(np.abs(scores).max() for scores in (clean, first, second)) <= _SATURATED:
        return False
    with_second, with_clean = np.corrcoef([first.ravel(), second.ravel(), clean.ravel()])[0, 1:]
    return _is_significant((first * second).sum(axis=1)) and bool(with_second > max(0.5, 3 * abs(with_clean)))
