"""Finds a model's folder and imports its predictor.py, with modules of its own. This is not a sandbox."""

from __future__ import annotations

import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from functools import partial
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from scanjudge.core.console import announce
from scanjudge.core.errors import Finding, UsageError
from scanjudge.inference.predictors import BatchedSlicePredictor, Predictor, PredictorError, ZeroPredictor

ENTRY_POINT = "predictor.py"
_CONTRACT = "It needs a top-level load() that returns an object with predict(image)."
_ENTRY_METHODS = ("predict", "predict_batch")
_NEVER_REPLACED = sys.stdlib_module_names | {"__main__", "scanjudge"}
_MEDOTTER = "medotter_bench"
_MEDOTTER_MODULE = f"{_MEDOTTER}.inference"
STAND_IN_NOTICE = Finding.general(
    f"{_MEDOTTER} is not installed, so the model gets the classes of scanjudge.inference instead"
)


def model_folder(model: str | Path, revision: str | None = None) -> Path:
    """A local folder, or a Hugging Face repository as `org/name` with `revision` or as `org/name@revision`."""
    path = Path(model)
    if path.is_dir() or (path.is_file() and path.name == ENTRY_POINT):
        folder = (path if path.is_dir() else path.parent).absolute()
    else:
        repo, _, pinned = str(model).removeprefix("hf-hub:").partition("@")
        folder = _download(repo, revision or pinned)
    if not (folder / ENTRY_POINT).is_file():
        raise PredictorError([Finding(str(model), f"the model has no {ENTRY_POINT} at its root", fix=_CONTRACT)])
    return folder


def _download(repo: str, revision: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo) or not re.fullmatch(r"[0-9a-f]{40}", revision):
        raise UsageError(
            f"{repo} is not a folder. For a Hugging Face repository, give org/name and its full 40-character commit "
            "hash as --revision: a branch or tag could change after you have read the code."
        )
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repo, revision=revision))
    except Exception as error:  # the hub's client has no common base for network failures
        fix = "Check the name, the revision and your access, or download it and pass the folder."
        raise PredictorError([Finding(repo, "the repository cannot be fetched", type(error).__name__, fix)]) from None


def load_predictor(model: str | Path, revision: str | None = None) -> Predictor:
    """Import the model's predictor.py in this process and call its `load()`.

    That, and every call of the predictor's `predict`, runs from the model's folder and with its own modules.
    """
    return load_from(model_folder(model, revision), {})


def load_from(folder: Path, offered: Mapping[str, object]) -> Predictor:
    """`load()` is given those of the `offered` arguments that it has a parameter for."""
    home = Home(folder)
    if not any(isinstance(finder, _StandIn) for finder in sys.meta_path):
        sys.meta_path.append(_StandIn())
    with home.entered():
        module = sys.modules["predictor"] = ModuleType("predictor")
        module.__file__ = str(home.folder / ENTRY_POINT)
        exec(compile(Path(module.__file__).read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))
        if not callable(getattr(module, "load", None)):
            raise PredictorError([Finding(ENTRY_POINT, "there is no load()", fix=_CONTRACT)])
        wanted = inspect.signature(module.load).parameters if offered else ()
        predictor = module.load(**{name: value for name, value in offered.items() if name in wanted})
    if not can_predict(predictor):
        detail = f"it returned {type(predictor).__name__}"
        raise PredictorError([Finding(ENTRY_POINT, "load() returned nothing with a predict()", detail, _CONTRACT)])
    # It stays the same object if it takes new attributes, so that it keeps its type and all else that it can do.
    if not isinstance(getattr(predictor, "__dict__", None), dict):
        predictor = _Wrapped(predictor)
    for name in _ENTRY_METHODS:
        if callable(method := getattr(predictor, name, None)):
            vars(predictor)[name] = partial(home.call, method)
    return cast(Predictor, predictor)


def can_predict(predictor: object) -> bool:
    return any(callable(getattr(predictor, name, None)) for name in _ENTRY_METHODS)


class _Wrapped:
    """Stands for a predictor that takes no new attributes, such as a named tuple."""

    def __init__(self, predictor: object) -> None:
        vars(self)["__wrapped__"] = predictor

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("__wrapped__"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.__wrapped__, name, value)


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
            added = [entry for entry in sys.path if entry not in paths_before]
            # Sub-folders that the model put on `sys.path` come and go with it.
            self._paths[:0] = [e for e in added if (self.folder / e).resolve().is_relative_to(self.folder.resolve())]
            Home._running = caller
            if caller or self._hidden:
                _install(caller)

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
        self._modules = _take_out(held | stand_ins())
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


class _StandIn(Loader):
    """Lets a predictor.py import `medotter_bench.inference`. It is asked last, so an installed package wins."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == _MEDOTTER or (name == _MEDOTTER_MODULE and stand_ins()):
            return ModuleSpec(name, self, is_package=name == _MEDOTTER)
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == _MEDOTTER_MODULE:
            for ours in (Predictor, BatchedSlicePredictor, ZeroPredictor):
                setattr(module, ours.__name__, ours)
            announce([STAND_IN_NOTICE], hide_cases=False)


def stand_ins() -> set[str]:
    """The package's name if a stand-in is imported under it. That belongs to the model that imported it."""
    return {_MEDOTTER} if isinstance(getattr(sys.modules.get(_MEDOTTER), "__loader__", None), _StandIn) else set()
