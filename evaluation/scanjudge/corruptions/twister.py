"""The normal and Poisson numbers of NumPy's `RandomState`, from the same draws and several times as fast.

NumPy has frozen that generator: Matsumoto and Nishimura's MT19937, Marsaglia's polar method, and for Poisson numbers
Knuth's product below a mean of 10 and Hörmann's transformed rejection (PTRS, 1993) from there. The kernels make a whole
block of uniform numbers at once, and take all that depends on a pixel's level from tables. Each function leaves the
generator where NumPy would, provided that it has only ever drawn floats, and normal ones in even numbers.
"""

from functools import lru_cache
from math import exp, sqrt

import numpy as np
from numpy.random import RandomState

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import inlined, kernel, local_array

_WORDS = 624
_LAG = 397
_BLOCK = _WORDS // 2  # uniform numbers from one state
_REJECTION_FROM = 10
CLOSE_CALL = 1e-10  # relative; our tables and NumPy's logarithms differ by about 1e-13


@inlined
def _mixed(word: int, following: int, lagged: int) -> int:
    joined = (word & 0x80000000) | (following & 0x7FFFFFFF)
    return lagged ^ (joined >> 1) ^ ((joined & 1) * 0x9908B0DF)


@inlined
def _tempered(word: int) -> int:
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ (word >> 18)


@inlined
def _read_block(state: Array, uniform: Array) -> None:
    for n in range(_BLOCK):
        high = np.int32(_tempered(state[2 * n]) >> 5)
        low = np.int32(_tempered(state[2 * n + 1]) >> 6)
        uniform[n] = (high * 2.0**26 + low) * 2.0**-53


@inlined
def _next_block(state: Array, uniform: Array) -> None:
    for n in range(_WORDS - _LAG):
        state[n] = _mixed(state[n], state[n + 1], state[n + _LAG])
    for n in range(_LAG - 1):
        at = n + _WORDS - _LAG
        state[at] = _mixed(state[at], state[at + 1], state[n])
    state[_WORDS - 1] = _mixed(state[_WORDS - 1], state[0], state[_LAG - 1])
    _read_block(state, uniform)


@kernel
def _fill_points(state: Array, used: int, points: Array, squares: Array) -> int:
    """Points in the unit circle as y, x, y, x, ..., and their squared distances from its centre.

    `used` counts the uniform numbers that were taken from the state's block, before and after.
    """
    uniform = local_array(_BLOCK, np.float64)
    _read_block(state, uniform)
    filled = 0
    held = 0.0
    while filled < len(squares):
        if used >= _BLOCK - 1:
            held = uniform[_BLOCK - 1]
            _next_block(state, uniform)
            used -= _BLOCK
        x = 2.0 * (uniform[np.uint64(used)] if used >= 0 else held) - 1.0
        y = 2.0 * uniform[np.uint64(used + 1)] - 1.0
        used += 2
        square = x * x + y * y
        points[np.uint64(2 * filled)] = y
        points[np.uint64(2 * filled + 1)] = x
        squares[np.uint64(filled)] = square
        filled += (square < 1.0) & (square > 0.0)
    return used


@kernel
def _stretch(points: Array, squares: Array, logarithms: Array) -> None:
    for n in range(len(squares)):
        stretch = sqrt(-2.0 * logarithms[n] / squares[n])
        points[2 * n] *= stretch
        points[2 * n + 1] *= stretch


@kernel
def _fill_poisson(
    state: Array, used: int, levels: Array, means: Array, constants: Array, heights: Array, margin: float, counts: Array
) -> int:
    """Returns as `_fill_points`. Gives up with -1 where rounding could decide whether a candidate is accepted."""
    uniform = local_array(_BLOCK, np.float64)
    _read_block(state, uniform)
    last = heights.shape[1] - 1.0
    for n in range(len(levels)):
        level = levels[n]
        mean = means[level]
        count = 0
        if mean >= _REJECTION_FROM:
            a = constants[level, 1]
            b = constants[level, 2]
            while True:
                if used == _BLOCK:
                    _next_block(state, uniform)
                    used = 0
                u = uniform[np.uint64(used)] - 0.5
                used += 1
                if used == _BLOCK:
                    _next_block(state, uniform)
                    used = 0
                v = uniform[np.uint64(used)]
                used += 1
                rim = 0.5 - abs(u)
                candidate = (2 * a / rim + b) * u + mean + 0.43
                count = int(min(max(candidate, 0.0), last))
                bound = heights[level, np.uint64(count)] * (a / (rim * rim) + b)
                if abs(v - bound) <= margin * bound:
                    return -1
                is_sure = (rim >= 0.07) & (v <= constants[level, 3])
                is_possible = (candidate >= 0) & ((rim >= 0.013) | (v <= rim))
                if is_sure | (is_possible & (v <= bound)):
                    break
        elif mean > 0:
            product = 1.0
            while True:
                if used == _BLOCK:
                    _next_block(state, uniform)
                    used = 0
                product *= uniform[np.uint64(used)]
                used += 1
                if product <= constants[level, 0]:
                    break
                count += 1
        counts[n] = count
    return used


def _position(generator: RandomState) -> tuple[Array, int]:
    """A copy of its state, and how many uniform numbers it has taken from that."""
    state = generator.get_state(legacy=False)["state"]
    return state["key"], state["pos"] // 2


def _move(generator: RandomState, state: Array, used: int) -> None:
    generator.set_state(("MT19937", state.tolist(), 2 * used, 0, 0.0))


def standard_normal(generator: RandomState, size: int) -> Array:
    """`generator.standard_normal(size)`, for an even size. A logarithm may differ in its last bit."""
    state, used = _position(generator)
    normal = np.empty(size)
    squares = np.empty(size // 2)
    _move(generator, state, _fill_points(state, used, normal, squares))
    _stretch(normal, squares, np.log(squares))
    return normal


@lru_cache(maxsize=8)
def _tables(rate: float) -> tuple[Array, Array, Array]:
    """For each level: its mean; exp(-mean) and Hörmann's a, b and v_r; and each count's probability times his alpha."""
    means = np.arange(256) / 255 * rate
    of_zero = np.array([exp(-mean) for mean in means])
    b = 0.931 + 2.53 * np.sqrt(np.maximum(means, _REJECTION_FROM))
    constants = np.column_stack([of_zero, -0.059 + 0.02483 * b, b, 0.9277 - 3.6224 / (b - 2)])
    counts = np.arange(1, int(rate + 12 * sqrt(rate) + 40))
    first = of_zero / (1.1239 + 1.1328 / (b - 3.4))
    heights = np.column_stack([first, means[:, None] / counts]).cumprod(axis=1)
    heights[:, -1] = 0  # it stands for all larger counts, which never come
    return means, constants, heights


def poisson(generator: RandomState, levels: Array, rate: float, margin: float = CLOSE_CALL) -> Array:
    """`generator.poisson(levels / 255 * rate)` as uint16, for a row of uint8 and a rate of at most 700."""
    state, used = _position(generator)
    counts = np.empty(len(levels), np.uint16)
    used = _fill_poisson(state, used, levels, *_tables(rate), margin, counts)
    if used < 0:
        return generator.poisson(levels / 255 * rate).astype(np.uint16)
    _move(generator, state, used)
    return counts
