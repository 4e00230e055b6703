"""The bootstrap. A resample is a row of counts, one per case."""

from __future__ import annotations

import numpy as np

from scanjudge.core.types import Array


def draw_counts(rng: np.random.Generator, resamples: int, strata: Array) -> Array:
    """How often each case is drawn, as (resamples, cases). Every stratum keeps its size."""
    counts = np.empty((resamples, len(strata)))
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        picks = (
            rng.integers(members.size, size=(resamples, members.size)) + members.size * np.arange(resamples)[:, None]
        )
        counts[:, members] = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
    return counts


def interval(draws: Array, cases: int) -> list[float]:
    """A 95% percentile interval, widened for a small sample by Student's t (Hesterberg, 2015)."""
    from scipy import special  # not at the top: scoring imports this module, and needs no SciPy

    tail = special.ndtr(np.sqrt(cases / (cases - 1)) * special.stdtrit(cases - 1, 0.025)) if cases > 1 else 0.0
    return [float(value) for value in np.quantile(draws, [tail, 1 - tail])]
