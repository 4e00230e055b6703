"""Module paths of release 663d5ec, which still import: each gives the module that holds its content now."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_NOW_IN = {
    "algorithm_jobs": "platforms.grand_challenge",
    "benchmark": "inference.benchmark",
    "challenge": "tasks.challenge",
    "console": "core.console",
    "errors": "core.errors",
    "io.discover": "submission.discover",
    "layouts": "ground_truth.layouts",
    "limits": "core.limits",
    "organiser.check": "submission.check",
    "organiser.manifest": "submission.manifest",
    "output": "results.folder",
    "ranking.entries": "results.entries",
    "ranking.statistics": "stats.paired",
    "settings": "ground_truth.task_files",
    "splits": "ground_truth.splits",
    "tasks.ct_generation.backbones": "features.backbones",
    "tasks.ct_generation.measure": "features.measure",
    "tasks.ct_generation.networks": "features.networks",
    "tasks.ct_generation.networks.open_clip_model": "features.networks.open_clip_model",
    "tasks.ct_generation.preprocess": "features.preprocess",
    "tasks.ct_generation.volumes": "features.volumes",
    "tasks.ct_generation.weights": "features.weights",
    "tasks.folder": "ground_truth.folder",
    "validation": "submission.validation",
}


def _new_name(name: str) -> str | None:
    package, _, path = name.partition(".")
    return f"{package}.{_NOW_IN[path]}" if package == "scanjudge" and path in _NOW_IN else None


def released_module(name: str) -> ModuleType | None:
    new_name = _new_name(name)
    return import_module(new_name) if new_name else None


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if _new_name(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """A placeholder will do: `exec_module` replaces it."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(str(_new_name(module.__name__)))


def keep_importable() -> None:
    sys.meta_path.insert(0, _Finder())
