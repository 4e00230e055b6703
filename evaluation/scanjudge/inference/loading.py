"""Finds a model's folder and imports its predictor.py. This runs the model's code: it is not a sandbox."""

import inspect
import re
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from scanjudge.core.errors import Finding, UsageError
from scanjudge.inference import medotter
from scanjudge.inference.home import Home
from scanjudge.inference.predictors import Predictor, PredictorError

ENTRY_POINT = "predictor.py"
_CONTRACT = "It needs a top-level load() that returns an object with predict(image)."
_ENTRY_METHODS = ("predict", "predict_batch")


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
    medotter.stand_in_if_absent()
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
    return cast(Predictor, _running_from(home, predictor))


def can_predict(predictor: object) -> bool:
    return any(callable(getattr(predictor, name, None)) for name in _ENTRY_METHODS)


def _running_from(home: Home, predictor: Any) -> Any:
    """The same object if it takes new attributes, so that it keeps its type and all else that it can do."""
    if not isinstance(getattr(predictor, "__dict__", None), dict):
        predictor = _Wrapped(predictor)
    for name in _ENTRY_METHODS:
        if callable(method := getattr(predictor, name, None)):
            vars(predictor)[name] = partial(home.call, method)
    return predictor


class _Wrapped:
    """Stands for a predictor that takes no new attributes, such as a named tuple."""

    def __init__(self, predictor: object) -> None:
        vars(self)["__wrapped__"] = predictor

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("__wrapped__"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.__wrapped__, name, value)
