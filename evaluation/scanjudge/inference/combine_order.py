"""Which way round a `combine` takes its arguments: MedOtter's `(image, outputs)`, or `(outputs, image)`."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

MEDOTTER_MODULE = "medotter_bench.inference"
_IMAGE_WORDS = {"image", "img", "im", "volume", "vol", "scan", "input", "original", "ct", "mri"}
_OUTPUT_WORDS = {
    *("output", "outputs", "out", "outs", "result", "results", "prediction", "predictions", "pred", "preds"),
    *("masks", "labels", "logits", "probs", "probabilities", "scores", "segs", "slices", "patches", "tiles", "parts"),
}
_LIST = re.compile(r"\b(list|sequence|iterable)\b", re.IGNORECASE)


def _role(parameter: inspect.Parameter) -> int:
    """1 for the image, -1 for the outputs and 0 if neither its name nor its annotation tells."""
    words = set(parameter.name.lower().split("_"))
    if words & _OUTPUT_WORDS or _LIST.search(str(parameter.annotation)):
        return -1
    return 1 if words & _IMAGE_WORDS else 0


def declares_image_first(versions: Sequence[Callable[..., Any]]) -> bool | None:
    """By the parameters of the first of these bound methods that tells: a method, then those that it overrides."""
    for combine in versions:
        roles = [_role(parameter) for parameter in inspect.signature(combine).parameters.values()]
        if len(roles) >= 2 and roles[0] != roles[1]:
            return roles[0] > roles[1]
    return None


def written_for_medotter() -> bool:
    """Whether the running model imported MedOtter's classes."""
    return MEDOTTER_MODULE in sys.modules
