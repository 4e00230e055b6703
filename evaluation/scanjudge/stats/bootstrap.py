"""The bootstrap. A resample is a row of counts, one per case."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from scanjudge.core.types import Array

_VALUES_PER_BLOCK = 1 << 20


def draw_counts(
    seed: Sequence[int], resamples: int, cases: int, strata: Array | None = None, patients: Array | None = None
) -> Array:
    """How often each case is drawn, as (resample, case). `strata` and `patients` have a value for each case.

    A patient's cases are drawn together, and every stratum keeps its number of patients. A stratum's draws depend on
    the seed and its name alone, so two sets that share a stratum share its draws.
    """
    if patients is not None:
        _, first_cases, patient_of_case = np.unique(patients, return_index=True, return_inverse=True)
        of_patients = draw_counts(seed, resamples, len(first_cases), None if strata is None else strata[first_cases])
        return of_patients[:, patient_of_case]
    if strata is None:
        return _drawn(np.random.default_rng(seed), resamples, cases)
    counts = np.empty((resamples, cases), np.uint8)
    for name in np.unique(strata):
        members = np.flatnonzero(strata == name)
        rng = np.random.default_rng([*seed, number_of(str(name))])
        counts[:, members] = _drawn(rng, resamples, len(members))
    return counts


def number_of(name: str) -> int:
    """A name as part of a seed."""
    return zlib.crc32(name.encode())


def blocks(counts: Array) -> Iterator[Array]:
    """A few rows at a time, to bound the memory of whatever is computed from them."""
    rows = max(1, _VALUES_PER_BLOCK // max(counts.shape[1], 1))
    return (counts[start : start + rows] for start in range(0, len(counts), rows))


def _drawn(rng: "np.random.Generator", resamples: int, cases: int) -> Array:
    counts = np.empty((resamples, cases), np.uint8)
    for block in blocks(counts):
        picks = rng.integers(cases, size=block.shape)
        picks += cases * np.arange(len(block))[:, None]
        block[:] = np.bincount(picks.ravel(), minlength=picks.size).reshape(block.shape)
    return counts
