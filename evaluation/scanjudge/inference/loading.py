"""Finds a model's folder and imports its predictor.py. This runs the model's code: it is not a sandbox."""

from __future__ import annotations

import importlib
import re
import sys
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from scanjudge.core.errors import Finding, UsageError
from scanjudge.inference.predictors import Predictor, PredictorError

ENTRY_POINT = "predictor.py"
_CONTRACT = "It needs a top-level load() that returns an object with predict(image)."


@dataclass
class _Loaded:
    folder: Path | None = None
    predictor_id: int = 0
    modules_before: frozenset[str] = frozenset()


_last = _Loaded()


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
    """Import the model's predictor.py in this process and call its `load()`, from the model's folder."""
    folder = model_folder(model, revision)
    _forget_last_model()
    _last.folder, _last.modules_before = folder, frozenset(sys.modules)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    module = sys.modules["predictor"] = ModuleType("predictor")
    module.__file__ = str(folder / ENTRY_POINT)
    with chdir(folder):
        exec(compile(Path(module.__file__).read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))
        if not callable(getattr(module, "load", None)):
            raise PredictorError([Finding(ENTRY_POINT, "there is no load()", fix=_CONTRACT)])
        predictor: Predictor = module.load()
    if not callable(getattr(predictor, "predict", None)):
        detail = f"it returned {type(predictor).__name__}"
        raise PredictorError([Finding(ENTRY_POINT, "load() returned nothing with a predict()", detail, _CONTRACT)])
    _last.predictor_id = id(predictor)
    return predictor


def home_of(predictor: Predictor) -> Path:
    """The folder from which `predictor` should run, in case it opens its files late."""
    return _last.folder if _last.folder and id(predictor) == _last.predictor_id else Path.cwd()


def _forget_last_model() -> None:
    """Two models may each have a `network.py`; the second must not be handed the first one's."""
    if _last.folder is None:
        return
    with suppress(ValueError):
        sys.path.remove(str(_last.folder))
    for name in set(sys.modules) - _last.modules_before:
        top = name.partition(".")[0]
        if top not in _last.modules_before and ((_last.folder / f"{top}.py").exists() or (_last.folder / top).is_dir()):
            del sys.modules[name]
