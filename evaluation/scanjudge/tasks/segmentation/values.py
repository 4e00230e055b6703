"""Turns a file's values into the task's labels, and refuses whatever is not one."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from scanjudge.core.errors import BadFileError, count, excerpt
from scanjudge.core.types import Array
from scanjudge.metrics.runs import Runs, as_labels

ROUNDING = 1e-3
_LARGEST_ID = 2**53


@dataclass(frozen=True)
class LabelRules:
    """`allowed` None admits any non-negative id, as an instance map has."""

    allowed: tuple[int, ...] | None
    mapping: Mapping[int, int]
    trust_reference: bool = False


def checked_labels(runs: Runs, rules: LabelRules, rounding: float = ROUNDING) -> Runs:
    """With the task's labels as values, in the smallest type that holds them."""
    values = _whole(runs, rounding) if runs.values.dtype.kind == "f" else runs.values
    if rules.mapping:
        values = _mapped(values, rules.mapping)
    low, high = int(values.min()), int(values.max())
    if rules.allowed is None:
        foreign = values[(values < 0) | (values > _LARGEST_ID)]
    elif high - low < len(rules.allowed) and set(range(low, high + 1)) <= set(rules.allowed):
        foreign = values[:0]
    else:
        foreign = values[~np.isin(values, rules.allowed)]
    if foreign.size:
        raise _foreign(np.unique(foreign)[:100].tolist(), rules.allowed)
    return replace(runs, values=as_labels(values))


def _mapped(values: Array, mapping: Mapping[int, int]) -> Array:
    if values.itemsize <= 2 and values.size > 1 << 16:  # cheaper to map every value that the type can hold
        possible = np.arange(1 << 8 * values.itemsize).astype(f"u{values.itemsize}")
        return _mapped(possible.view(values.dtype), mapping).take(values.view(possible.dtype))
    old, new = np.array(sorted(mapping.items())).T
    place = old.searchsorted(values).clip(max=old.size - 1)
    return np.where(old[place] == values, new[place], values.astype(np.int64))


def _whole(runs: Runs, rounding: float) -> Array:
    with np.errstate(invalid="ignore"):
        values = runs.values.astype(np.float64)
    if not (finite := np.isfinite(values)).all():
        voxels = count(runs.count(~finite), "voxel")
        # Noise is checked a flat part at a time, and the first part with a fault ends the reading.
        detail = voxels if len(runs.shape) > 1 else f"at least {voxels}"
        raise BadFileError("file holds NaN or infinite values", detail, "Write a label in every voxel.")
    rounded = np.rint(values)
    if (off := np.abs(values - rounded) > rounding).any():
        fix = "Threshold or take the argmax first, and resample labels by nearest neighbour."
        raise BadFileError(
            "values are not whole labels; they look like probabilities", f"for example {values[off][0]:.4g}", fix
        )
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
