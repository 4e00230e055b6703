"""How kernels are compiled, and how their machine code is found again on a read-only file system."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import InTreeCacheLocator
from numba.cpython.unsafe import numbers

Function = TypeVar("Function", bound=Callable[..., Any])

# Single processor instructions on 64-bit integers, for use inside kernels only.
trailing_zeros: Callable[[int], int] = numbers.trailing_zeros
leading_zeros: Callable[[int], int] = numbers.leading_zeros


class ReadOnlyLocator(InTreeCacheLocator):  # type: ignore[misc]
    """Numba ignores a cache that it cannot write to. The image selects this locator, which only reads."""

    def ensure_cache_path(self) -> None:
        if not Path(self.get_cache_path()).is_dir():
            raise FileNotFoundError(self.get_cache_path())


class _NoFailedSaves:
    """Wraps a dispatcher's cache: code that cannot be saved (a full or read-only disk) still runs."""

    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            self._cache.save_overload(*arguments)


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and keep the machine code where that is possible."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no folder to cache in
        dispatcher.enable_caching()
        dispatcher._cache = _NoFailedSaves(dispatcher._cache)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """A helper of kernels, compiled into each one that calls it.

    Keep it in their file: stored machine code is only renewed when the kernel's own file changes.
    """
    return cast(Function, numba.njit(error_model="numpy", forceinline=True)(function))
