"""Turns a file's values into the task's labels, and refuses whatever is not one."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from scanjudge.core.errors import BadFileError, Finding, count, excerpt
from scanjudge.core.types import Array
from scanjudge.metrics.geometry.runs import Runs, as_labels

ROUNDING = 1e-3
_LARGEST_ID = 2**53
_NOT_WHOLE = Finding.general(
    "values are not whole labels; they look like probabilities",
    fix="Threshold or take the argmax first, and resample labels by nearest neighbour.",
)
_NOT_PROBABILITIES = Finding.general(
    "values are neither whole labels nor probabilities, which lie from 0 to 1",
    fix="If they are logits, apply the sigmoid first.",
)


@dataclass(frozen=True)
class LabelRules:
    """`allowed` None admits any non-negative id, as an instance map has. `ignore_label` is admitted too.

    With a `threshold`, values from 0 to 1 are probabilities of the task's one label.
    """

    allowed: tuple[int, ...] | None
    mapping: Mapping[int, int]
    threshold: float | None = None
    ignore_label: int | None = None


def checked_labels(runs: Runs, rules: LabelRules, rounding: float = ROUNDING) -> Runs:
    """With the task's labels as values, in the smallest type that holds them."""
    if rules.threshold is None:
        values = _mapped(_whole(runs, rounding, _NOT_WHOLE), rules.mapping)
    else:
        values = _cut(runs, rules, rules.threshold, rounding)
    low, high = int(values.min()), int(values.max())
    if rules.allowed is None:
        foreign = values[(values < 0) | (values > _LARGEST_ID)]
    elif high - low < len(rules.allowed) and set(range(low, high + 1)) <= set(rules.allowed):
        foreign = values[:0]
    else:
        foreign = values[~np.isin(values, [*rules.allowed, rules.ignore_label or 0])]
    if foreign.size:
        raise _foreign(np.unique(foreign)[:100].tolist(), rules.allowed)
    return replace(runs, values=as_labels(values))


def _cut(runs: Runs, rules: LabelRules, threshold: float, rounding: float) -> Array:
    """Probabilities become the task's one label or 0. Any other value must be a label already."""
    with np.errstate(invalid="ignore", over="ignore"):
        values = runs.values.astype(np.float32)  # so that a stored 0.7 reaches a threshold of 0.7
    is_probability = (values >= -rounding) & (values <= 1 + rounding)
    cut: Array = np.where(values >= np.float32(threshold), max(rules.allowed or [1]), 0)
    if is_probability.all():
        return cut
    others = replace(runs, values=np.where(is_probability, 0, runs.values))
    return np.where(is_probability, cut, _mapped(_whole(others, rounding, _NOT_PROBABILITIES), rules.mapping))


def _mapped(values: Array, mapping: Mapping[int, int]) -> Array:
    if not mapping:
        return values
    if values.itemsize <= 2 and values.size > 1 << 16:  # cheaper to map every value that the type can hold
        possible = np.arange(1 << 8 * values.itemsize).astype(f"u{values.itemsize}")
        return _mapped(possible.view(values.dtype), mapping).take(values.view(possible.dtype))
    old, new = np.array(sorted(mapping.items())).T
    place = old.searchsorted(values).clip(max=old.size - 1)
    return np.where(old[place] == values, new[place], values.astype(np.int64))


def _whole(runs: Runs, rounding: float, if_fractions: Finding) -> Array:
    if runs.values.dtype.kind != "f":
        return runs.values
    with np.errstate(invalid="ignore"):
        values = runs.values.astype(np.float64)
    if not (finite := np.isfinite(values)).all():
        voxels = count(runs.count(~finite), "voxel")
        # Noise is checked a flat part at a time, and the first part with a fault ends the reading.
        detail = voxels if len(runs.shape) > 1 else f"at least {voxels}"
        raise BadFileError("file holds NaN or infinite values", detail, "Write a label in every voxel.")
    rounded = np.rint(values)
    if (off := np.abs(values - rounded) > rounding).any():
        raise BadFileError(if_fractions.cause, f"for example {values[off][0]:.4g}", if_fractions.fix)
    whole: Array = np.clip(rounded, -2 * _LARGEST_ID, 2 * _LARGEST_ID).astype(np.int64)
    return whole


def _foreign(found: list[int], allowed: Collection[int] | None) -> BadFileError:
    expected = "0 and positive ids" if allowed is None else excerpt(sorted(allowed), 20)
    detail = f"found {excerpt(found)}; allowed are {expected}"
    fix = "Use the task's labels only."
    if allowed and found == [4] and 3 in allowed:
        fix = "If 4 is enhancing tumour, as in BraTS up to 2021, map 4 to 3."
    elif allowed and found == [255]:
        fix = "If this is a mask of 0 and 255, map 255 to its label."
    return BadFileError("file holds labels outside the task", detail, fix)
