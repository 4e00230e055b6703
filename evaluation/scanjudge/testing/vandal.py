"""A plug-in metric's function that overwrites whatever its subject's public names lead to."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

import numpy as np


def vandal(subject: object, depth: int = 5) -> float:
    if not depth or subject is None or isinstance(subject, str | bytes | int | float | np.generic | type):
        return 0.0
    if isinstance(subject, np.ndarray):
        with suppress(ValueError):  # it is read-only
            subject[...] = subject == 0
    elif isinstance(subject, Mapping | list | tuple | set):
        for item in list(subject.values() if isinstance(subject, Mapping) else subject):
            vandal(item, depth - 1)
        if isinstance(subject, dict | list | set):
            subject.clear()
    else:
        for name in dir(subject):
            if not name.startswith("_"):
                with suppress(Exception):  # such as a method that needs arguments
                    value = getattr(subject, name)
                    vandal(value() if callable(value) and depth == 5 else value, depth - 1)
    return 0.0
