"""Calls a kernel's machine code, and finds it again in a later run."""

import ctypes
import hashlib
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy import ndarray

from scanjudge.metrics.compiled.primitives import ENTRY, Form, Function, processor, target_machine

_RESULTS = {"int": ctypes.c_int64, "float": ctypes.c_double, "bool": ctypes.c_bool, "None": None}
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def _tools() -> str:
    """What all machine code depends on, beside its kernel."""
    import llvmlite.binding as llvm

    sources = _checksum(*(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
    return repr((sources, llvm.get_process_triple(), llvm.llvm_version_info, np.__version__, object.__basicsize__))


def _checksum(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


class _Loaded(NamedTuple):
    run: Callable[[bytes], object]
    pack: Callable[..., bytes]
    engine: object  # holds the code's memory


class Kernel:
    """Stored code is named by all that it was made from and for, and ends in a checksum of that name and itself.

    So code that is stale, damaged or for another processor counts as absent. Code that cannot be stored still runs.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self.loaded: dict[tuple[Form, ...], _Loaded] = {}
        self._file = Path(function.__code__.co_filename)
        constants = {name: value for name, value in function.__globals__.items() if type(value) in (int, float)}
        self._source = _checksum(self._file.read_bytes(), repr(constants).encode())
        result = function.__annotations__["return"]
        self._result: str = getattr(result, "__name__", str(result))

    def __call__(self, *arguments: Any) -> object:
        forms: list[Form] = []
        words = []
        for argument in arguments:
            if isinstance(argument, ndarray):
                forms.append((argument.dtype, argument.ndim, argument.flags.c_contiguous))
                words.append(id(argument))
            else:
                forms.append(float if isinstance(argument, float) else int)
                words.append(argument)
        run, pack, _ = self.loaded.get(tuple(forms)) or self._load(tuple(forms))
        return run(pack(*words))

    def _load(self, forms: tuple[Form, ...]) -> _Loaded:
        import llvmlite.binding as llvm

        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(self._machine_code(forms)))
        engine.finalize_object()
        run = ctypes.CFUNCTYPE(_RESULTS[self._result], ctypes.c_char_p)(engine.get_function_address(ENTRY))
        layout = struct.Struct("".join("d" if form is float else "q" for form in forms))
        return self.loaded.setdefault(forms, _Loaded(run, layout.pack, engine))

    def _machine_code(self, forms: tuple[Form, ...]) -> bytes:
        key = _checksum(self._source, repr((self.function.__name__, forms, processor(), _tools())).encode())
        name = f"{self._file.stem}.{self.function.__name__}.{key.hex()[:16]}.kernel"
        paths = [folder / name for folder in self._folders()]
        for path in paths:
            with suppress(OSError):
                content = path.read_bytes()
                code = content[:-_CHECKSUM_BYTES]
                if content == code + _checksum(key, code):
                    return code
        from scanjudge.metrics.compiled.compiler import machine_code

        code = machine_code(self.function, forms, self._result)
        for path in paths:
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(code + _checksum(key, code))
                break
        return code

    def _folders(self) -> list[Path]:
        """The user's cache serves an installation that is read-only."""
        if chosen := os.environ.get("NUMBA_CACHE_DIR"):
            return [Path(chosen)]
        folders = [self._file.parent / "__pycache__"]
        with suppress(RuntimeError):  # no home
            folders.append(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "scanjudge/kernels")
        return folders


def kernel(function: Function) -> Function:
    """Compiled on first use, for the types of its arguments."""
    return cast(Function, Kernel(function))
