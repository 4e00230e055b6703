"""What kernels are written with, and the processor that they are compiled for."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from scanjudge.core.types import Array

if TYPE_CHECKING:
    from llvmlite.binding import TargetMachine

Function = TypeVar("Function", bound=Callable[..., Any])
# Of an argument: an array's type, its number of axes and whether it is contiguous; or `float` or `int`.
Form = tuple[np.dtype, int, bool] | type

ENTRY = "run_kernel"  # the one symbol of a kernel's machine code


def trailing_zeros(word: int) -> int:
    """In a kernel this is one instruction on a 64-bit word, as are the next two."""
    return (word & -word).bit_length() - 1 if word else 64


def leading_zeros(word: int) -> int:
    return 64 - (word % 2**64).bit_length()


def count_ones(word: int) -> int:
    return (word % 2**64).bit_count()


def word_at(data: Array, byte: int) -> int:
    """The 64-bit word that begins at any byte of a contiguous array of bytes."""
    return int(data[byte : byte + 8].view(np.int64)[0])


def local_array(size: int, dtype: type[np.generic]) -> Array:
    """In a kernel it lies on the stack, so its size must be a small constant."""
    return np.empty(size, dtype)


def inlined(function: Function) -> Function:
    """A helper of kernels, compiled into each one of its file that calls it."""
    vars(function)["is_inlined"] = True
    return function


@cache
def processor() -> tuple[str, str]:
    """Its name and its features. The image sets NUMBA_CPU_NAME to `generic`, since its code must run on any."""
    import llvmlite.binding as llvm

    if os.environ.get("NUMBA_CPU_NAME") != "generic":
        with suppress(RuntimeError):  # LLVM cannot tell the features
            return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return "generic", ""


def target_machine() -> "TargetMachine":
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(*processor(), opt=3, jit=True)
