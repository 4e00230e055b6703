"""Kernels: functions that Numba compiles once, and that then run without it, since it is slow to import.

A kernel takes arrays, whole numbers and floats, and returns a number or nothing. It neither allocates nor raises: its
caller gives it the arrays to fill. Its machine code therefore needs no runtime, and llvmlite alone can load it.
"""

from scanjudge.metrics.compiled.kernels import kernel
from scanjudge.metrics.compiled.primitives import (
    count_ones,
    inlined,
    leading_zeros,
    local_array,
    trailing_zeros,
    word_at,
)

__all__ = ["count_ones", "inlined", "kernel", "leading_zeros", "local_array", "trailing_zeros", "word_at"]
