"""Keeps each loaded model with its own folder and modules, although a process has one of each to give."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from scanjudge.inference import medotter

_NEVER_REPLACED = sys.stdlib_module_names | {"__main__", "scanjudge"}


class Home:
    """A model's folder, its entries of `sys.path`, and the modules that it imported from those.

    Two models may each have a `net.py`, and so may the program that loads them. One home at a time is
    installed in `sys.path` and `sys.modules`. It stays there between calls, so that the model's other methods,
    its threads and pickle find its modules, unless it hides a module of the program's.
    """

    _installed: Home | None = None
    _running: Home | None = None

    def __init__(self, folder: Path, paths: Sequence[str] = ()) -> None:
        self.folder = folder
        self._paths = list(paths) or [str(folder)]
        self._modules: dict[str, ModuleType] = {}  # its own, while it is not installed
        self._hidden: dict[str, ModuleType] = {}  # the program's, while it is
        self._imported_before: set[str] = set()

    def __reduce__(self) -> tuple[type[Home], tuple[Path, list[str]]]:
        """Modules cannot be copied or pickled, so a predictor's copy imports its own."""
        return Home, (self.folder, self._paths)

    def call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        with self.entered():
            return function(*arguments, **keywords)

    @contextmanager
    def entered(self) -> Iterator[None]:
        caller = Home._running  # an ensemble calls other models
        _install(self)
        Home._running, paths_before = self, set(sys.path)
        try:
            with chdir(self.folder):
                yield
        finally:
            self._adopt([entry for entry in sys.path if entry not in paths_before])
            Home._running = caller
            if caller or self._hidden:
                _install(caller)

    def _adopt(self, added_paths: list[str]) -> None:
        """Sub-folders that the model put on `sys.path` come and go with it."""
        self._paths[:0] = [e for e in added_paths if (self.folder / e).resolve().is_relative_to(self.folder.resolve())]

    def _folders(self) -> set[Path]:
        return {(self.folder / entry).resolve() for entry in self._paths}

    def _holds(self, module: ModuleType | None) -> bool:
        """Whether a top-level module lies in one of this home's folders."""
        attributes = getattr(module, "__dict__", {})  # asking a lazy module itself would import it
        places = attributes.get("__path__") or [attributes.get("__file__")]
        folders = self._folders()
        return any(place and (self.folder / place).parent.resolve() in folders for place in places)

    def _move_in(self) -> None:
        offered = {path.stem for folder in self._folders() for path in folder.glob("*.py")}
        offered |= {path.parent.name for folder in self._folders() for path in folder.glob("*/__init__.py")}
        clashing = {name for name in offered - _NEVER_REPLACED if not self._holds(sys.modules.get(name))}
        self._hidden = _take_out(clashing | set(map(_top_level, self._modules)))
        self._imported_before = set(sys.modules)
        sys.modules.update(self._modules)
        sys.path[:0] = self._paths
        importlib.invalidate_caches()

    def _move_out(self) -> None:
        new = {name: module for name, module in sys.modules.copy().items() if name not in self._imported_before}
        held = {name for name, module in new.items() if "." not in name and self._holds(module)}
        self._modules = _take_out(held | medotter.stand_ins())
        sys.modules.update(self._hidden)
        for entry in self._paths:
            if entry in sys.path:
                sys.path.remove(entry)


def _install(home: Home | None) -> None:
    if home is not Home._installed:
        if Home._installed:
            Home._installed._move_out()
        Home._installed = home
        if home:
            home._move_in()


def _top_level(name: str) -> str:
    return name.partition(".")[0]


def _take_out(top_levels: set[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _top_level(name) in top_levels}
