"""Scores submissions to medical-imaging challenges.

`__init__.pyi` lists the public names. Each is imported on first use, which keeps start-up instant.
"""

import lazy_loader

from scanjudge.core import moved

_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
moved.keep_importable()


def __getattr__(name: str) -> object:
    return moved.released_module(f"{__name__}.{name}") or _public(name)
