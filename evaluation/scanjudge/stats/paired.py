"""Paired tests between entries. A resample is a row of counts, one per case."""

from __future__ import annotations

import itertools

import numpy as np
from scipy import special

from scanjudge.core.types import Array


def wilcoxon(merit: Array, counts: Array) -> Array:
    """p[resample, a, b] for "a is better than b", from merit[entry, case].

    The paired one-sided signed-rank test, by the normal approximation with corrections for ties and
    continuity; zero differences are dropped. A case drawn twice counts as two tied cases.
    """
    entries, by_case = len(merit), np.ascontiguousarray(counts.T)
    p = np.ones((len(counts), entries, entries))
    for a, b in itertools.combinations(range(entries), 2):
        difference = merit[a] - merit[b]
        order = np.argsort(np.abs(difference))
        order = order[difference[order] != 0]
        if not order.size:
            continue
        starts = np.flatnonzero(np.diff(np.abs(difference[order]), prepend=0))
        tied = by_case[order]
        ahead = tied * (difference[order, None] > 0)
        if starts.size < order.size:
            tied, ahead = np.add.reduceat(tied, starts), np.add.reduceat(ahead, starts)
        passed = np.cumsum(tied, axis=0)
        n = passed[-1]
        rank_sum = np.einsum("gr,gr->r", ahead, passed) - (np.einsum("gr,gr->r", ahead, tied) - ahead.sum(axis=0)) / 2
        variance = n * (n + 1) * (2 * n + 1) / 24 - (np.einsum("gr,gr,gr->r", tied, tied, tied) - n) / 48
        excess, spread = rank_sum - n * (n + 1) / 4, np.sqrt(np.maximum(variance, 1e-12))
        p[:, a, b], p[:, b, a] = special.ndtr((0.5 - excess) / spread), special.ndtr((0.5 + excess) / spread)
    return p


def bootstrap_test(merit_draws: Array) -> Array:
    """p[a, b] for "a is better than b": the share of joint resamples in which it is not."""
    not_better = (np.round(merit_draws[:, :, None] - merit_draws[:, None, :], 10) <= 0).sum(axis=0)
    p: Array = (1 + not_better) / (1 + len(merit_draws))
    return p


def holm(p: Array) -> Array:
    """Holm's adjustment over all ordered pairs, in the last two axes."""
    pairs = ~np.eye(p.shape[-1], dtype=bool)
    flat = p[..., pairs]
    order = np.argsort(flat, axis=-1)
    scaled = np.take_along_axis(flat, order, axis=-1) * np.arange(flat.shape[-1], 0, -1)
    np.put_along_axis(flat, order, np.minimum(np.maximum.accumulate(scaled, axis=-1), 1), axis=-1)
    adjusted = p.copy()
    adjusted[..., pairs] = flat
    return adjusted
