"""The package's optional dependencies: what to say when one is absent, and how ./run.sh gets to install it."""

import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from scanjudge.core.errors import ChallengeError

_MAIN_LIBRARY = {"ct": "torch", "cpu": "onnxruntime"}


class MissingExtraError(ChallengeError):
    """`subject`, such as "Task chest", needs one of pyproject.toml's extras."""

    def __init__(self, extra: str, subject: str) -> None:
        self.extra, self.subject = extra, subject

    def __str__(self) -> str:
        library = _MAIN_LIBRARY.get(self.extra, self.extra)
        return f"{self.subject} needs {library}: {how_to_install(self.extra)}."


def how_to_install(*pip_extras: str) -> str:
    return f'run `pip install ".[{",".join(pip_extras)}]"` in the scanjudge folder'


def restart_with(extra: str, arguments: Sequence[str]) -> None:
    """If ./run.sh started this process, hand over to it: it installs the extra and runs the command again."""
    launcher = os.environ.pop("SCANJUDGE_LAUNCHER", None)
    if launcher and extra in _MAIN_LIBRARY:
        sys.stdout.flush()
        sys.stderr.flush()
        os.execve(launcher, [launcher, *arguments], os.environ | {"SCANJUDGE_EXTRA": extra})


def has_extra(extra: str) -> bool:
    return find_spec(_MAIN_LIBRARY.get(extra, extra)) is not None
