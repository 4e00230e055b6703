"""Lets a predictor.py that imports `medotter_bench.inference` run where that package is not installed."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from scanjudge.core.console import announce
from scanjudge.core.errors import Finding
from scanjudge.inference import predictors

_PACKAGE = "medotter_bench"
_MODULE = f"{_PACKAGE}.inference"
NOTICE = Finding.general(f"{_PACKAGE} is not installed, so the model gets the classes of scanjudge.inference instead")


class _StandIn:
    """Finds and loads the two modules. It is asked last, so an installed package wins."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == _PACKAGE or (name == _MODULE and stand_ins()):
            return ModuleSpec(name, self, is_package=name == _PACKAGE)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """A plain module will do."""

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == _MODULE:
            for ours in (predictors.Predictor, predictors.BatchedSlicePredictor, predictors.ZeroPredictor):
                setattr(module, ours.__name__, ours)
            announce([NOTICE], hide_cases=False)


_FINDER = _StandIn()


def stand_in_if_absent() -> None:
    if _FINDER not in sys.meta_path:
        sys.meta_path.append(_FINDER)


def stand_ins() -> set[str]:
    """The package's name if a stand-in is imported under it. That belongs to the model that imported it."""
    return {_PACKAGE} if getattr(sys.modules.get(_PACKAGE), "__loader__", None) is _FINDER else set()
