"""Ranks, and paired tests between entries. A resample is a row of counts, one per case."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import special

from scanjudge.core.types import Array
from scanjudge.stats.intervals import Support

_VALUES_AT_ONCE = 1 << 21
_FEWEST_DRAWS_FOR_A_TAIL = 50  # fewer give too rough a standard error


def ranks(merit: Array) -> Array:
    """Along the last axis; the highest merit is 1, and ties share the better rank. A row with NaN has no ranks."""
    # Equal entries can differ in the last bits after a matrix product.
    rounded = np.round(merit, 10)
    higher = (rounded[..., None, :] > rounded[..., None]).sum(axis=-1)  # scipy.stats would take a second to import
    return np.where(np.isnan(rounded).any(axis=-1, keepdims=True), np.nan, 1.0 + higher)


def kendall_tau(observed: Array, resampled: Array) -> Array:
    """Tau-b of each resampled ranking with the observed one. Two rankings that are all ties agree fully."""
    a, b = np.triu_indices(len(observed), 1)
    x, y = np.sign(observed[a] - observed[b]), np.sign(resampled[:, a] - resampled[:, b])
    scale = np.sqrt(np.abs(x).sum() * np.abs(y).sum(axis=1))
    tau: Array = np.where(scale > 0, y @ x / np.maximum(scale, 1), (x == y).all(axis=1))
    return tau


def wilcoxon(merit: Array, counts: Array, scores: Array | None = None) -> Array:
    """p[resample, a, b] for "a is better than b", from merit[entry, case].

    The paired one-sided signed-rank test, by the normal approximation with corrections for ties and
    continuity; zero differences are dropped. A case drawn twice counts as two tied cases.

    NaN marks a case that an entry's mean leaves out. It counts as the worse of the two entries' `scores`, which is the
    same for both, and gives nothing to an entry that finds nothing.
    """
    entries, by_case = len(merit), np.ascontiguousarray(counts.T, float)
    p = np.ones((len(counts), entries, entries))
    for a, b in itertools.combinations(range(entries), 2):
        left_out = 0.0 if scores is None else min(scores[a], scores[b])
        difference = np.nan_to_num(merit[a], nan=left_out) - np.nan_to_num(merit[b], nan=left_out)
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
        for pair in ((a, b), (b, a)):  # on few cases with ties, the approximation falls below any exact p
            p[:, *pair] = np.maximum(p[:, *pair], 0.5**n)
    return p


def rank_sum(merit: Array, cases: Array, counts: Array) -> Array:
    """p[resample, a, b] for "a is better than b", from merit[entry, item] and each item's case. NaN is left out.

    The unpaired one-sided rank-sum test, by the normal approximation without corrections for ties or continuity.
    """
    p = np.ones((len(counts), len(merit), len(merit)))
    orders = [np.argsort(row)[: np.count_nonzero(~np.isnan(row))] for row in merit]
    rows_at_once = max(1, _VALUES_AT_ONCE // max(cases.size, 1))
    for a, b in itertools.combinations(range(len(merit)), 2):
        first, second = merit[a, orders[a]], merit[b, orders[b]]
        below, up_to = second.searchsorted(first), second.searchsorted(first, side="right")
        for start in range(0, len(counts), rows_at_once):
            rows = slice(start, start + rows_at_once)
            times = counts[rows][:, cases[orders[a]]]
            passed = np.pad(counts[rows][:, cases[orders[b]]].cumsum(axis=1), [(0, 0), (1, 0)])
            wins = (times * (passed[:, below] + passed[:, up_to])).sum(axis=1) / 2
            n, m = times.sum(axis=1), passed[:, -1]
            z = (wins - n * m / 2) / np.sqrt(np.maximum(n * m * (n + m + 1) / 12, 1e-12))
            p[rows, a, b], p[rows, b, a] = special.ndtr(-z), special.ndtr(z)
    return p


def rank_scores(times_beaten: Array) -> Array:
    """Learn2Reg's even steps from 0.1 to 1 along the last axis. Entries beaten equally often share their mean."""
    places = (ranks(times_beaten) + times_beaten.shape[-1] - 1 - ranks(-times_beaten)) / 2
    return np.asarray(0.1 + 0.9 * places / max(times_beaten.shape[-1] - 1, 1))


def bootstrap_test(merit: Array, merit_draws: Array, supports: Sequence[Support]) -> Array:
    """p[a, b] for "a is better than b": the share of joint resamples in which it is not.

    Few cases give resamples that vary too little, so p is no lower than Student's test and a sign test would give.
    Those two decide alone where a leads in every resample. One in the number of resamples would be too coarse a
    floor: under Holm's correction, no lead among eight entries could be significant.
    """
    draws = merit_draws[~np.isnan(merit_draws).any(axis=1)]
    p = np.ones((len(merit), len(merit)))
    for a, b in itertools.permutations(range(len(merit)), 2):
        leads = np.round(draws[:, a] - draws[:, b], 10)
        if leads.any():
            support = min(supports[a], supports[b], key=lambda support: support.freedom)
            behind = np.count_nonzero(leads <= 0)
            is_beyond_resamples = not behind and len(leads) >= _FEWEST_DRAWS_FOR_A_TAIL
            share = 0 if is_beyond_resamples else (1 + behind) / (1 + len(leads))
            freedom = min(support.freedom, max(len(leads) - 1, 1))
            student = special.stdtr(freedom, (merit[b] - merit[a]) / max(support.standard_error(leads), 1e-12))
            p[a, b] = max(share, student, 0.5**support.cases)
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
