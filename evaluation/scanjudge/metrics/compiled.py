"""How kernels are compiled, and how their machine code is found again on a read-only file system."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile, InTreeCacheLocator
from numba.core.runtime import rtsys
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


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Numba runs whatever machine code it finds. These files end with a checksum, and count as absent if damaged."""

    def _sealed(self, data: bytes) -> bytes:
        return data + hashlib.sha256(repr(self._source_stamp).encode() + data).digest()

    def _dump(self, value: object) -> bytes:
        return self._sealed(super()._dump(value))

    def _load_data(self, name: str) -> object:
        content = Path(self._data_path(name)).read_bytes()
        data = content[: -hashlib.sha256().digest_size]
        return pickle.loads(data) if self._sealed(data) == content else None

    def _load_index(self) -> object:
        try:
            return super()._load_index()
        except Exception:  # a damaged pickle raises almost any type
            return {}


class _Cache(FunctionCache):  # type: ignore[misc]
    """Code that cannot be loaded is compiled again, and code that cannot be saved still runs."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: object, context: object) -> object:
        """Stored code needs only Numba's runtime. Numba would first load its whole compiler, a third of a second."""
        rtsys.initialize(context)
        with suppress(OSError):
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and keep the machine code where that is possible."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no folder to cache in
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """A helper of kernels, compiled into each one that calls it.

    Keep it in their file: stored machine code is only renewed when the kernel's own file changes.
    """
    return cast(Function, numba.njit(error_model="numpy", forceinline=True)(function))
