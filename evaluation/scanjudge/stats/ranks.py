"""Ranks, and how well two rankings agree."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from scanjudge.core.types import Array


def ranks(merit: Array) -> Array:
    """Along the last axis; the highest merit is 1, and ties share the better rank. A row with NaN has no ranks."""
    # Equal entries can differ in the last bits after a matrix product.
    ranked: Array = stats.rankdata(-np.round(merit, 10), method="min", axis=-1).astype(float)
    return ranked


def kendall_tau(observed: Array, resampled: Array) -> Array:
    """Tau-b of each resampled ranking with the observed one. Two rankings that are all ties agree fully."""
    a, b = np.triu_indices(len(observed), 1)
    x, y = np.sign(observed[a] - observed[b]), np.sign(resampled[:, a] - resampled[:, b])
    scale = np.sqrt(np.abs(x).sum() * np.abs(y).sum(axis=1))
    tau: Array = np.where(scale > 0, y @ x / np.maximum(scale, 1), (x == y).all(axis=1))
    return tau


def ranks_with_tie_breaks(merits: Sequence[Array]) -> Array:
    """As `ranks` of the first merit; each further one decides between the entries that are still tied."""
    ranked = ranks(merits[0])
    for merit in merits[1:]:
        ranked = ranks(-(ranked * ranked.shape[-1] + np.nan_to_num(ranks(merit))))
    return ranked
