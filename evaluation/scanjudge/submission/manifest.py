"""The participants' pack: the public half of every task, and instructions derived from it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from scanjudge.core.errors import MissingDataError
from scanjudge.core.schema import Format, settings_file, validated
from scanjudge.core.version import __version__
from scanjudge.io.text import parse_json
from scanjudge.tasks.challenge import LoadedTask
from scanjudge.tasks.file_kind import FileRules
from scanjudge.tasks.registry import BUILT_IN, Registry
from scanjudge.tasks.rules import ImageRules, Rules

PACK, MANIFEST, INSTRUCTIONS = "participants", "manifest.json", "README.md"
WHEEL = f"scanjudge-{__version__}-py3-none-any.whl"

_SAME_NAMES = """\
If two tasks have a case of the same name, call its files `<task>_<case>`. A folder named after each task also works,
but a platform may remove that folder if the zip has no other."""

_CHECKING = f"""\
## Check your files first

This applies the evaluator's own checks, without the ground truth:

    scanjudge check --input submission.zip --manifest {MANIFEST}

The command needs Python 3.11 to 3.14. It is not on PyPI, so install it from the organiser's wheel:

    pip install {WHEEL}

If you have the organiser's repository instead, give its folder in place of the wheel's name, here and below.
For a machine without a network, gather the libraries on a connected one with the same system and Python:

    pip wheel --wheel-dir wheels {WHEEL}

Then copy the folder `wheels` over, and there run

    pip install --no-index --find-links wheels scanjudge
"""

_CHECKED_AS = "checked_as"
_GENERAL_RULES: dict[str, type[Rules]] = {"files": FileRules}


class Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Format = 1
    tasks: Annotated[list[dict[str, Any]], Field(min_length=1)]


def manifest_text(tasks: Sequence[LoadedTask]) -> str:
    return Manifest(tasks=[_entry(own) for own in tasks]).model_dump_json(indent=1) + "\n"


def _entry(own: LoadedTask) -> dict[str, Any]:
    """A participant does not have a plug-in's kind, so such a task is published under general rules."""
    if own.kind.name in BUILT_IN:
        return own.rules.model_dump(mode="json")
    for name, general in _GENERAL_RULES.items():
        if isinstance(own.rules, general):
            return own.rules.model_dump(mode="json", include=set(general.model_fields)) | {_CHECKED_AS: name}
    return own.rules.model_dump(mode="json")


def read_manifest(place: Path) -> Sequence[Rules]:
    """`place` is the manifest or a folder that holds it. Nothing in a manifest can make a plug-in file run."""
    path = next((p for p in (place, place / MANIFEST, place / PACK / MANIFEST) if p.is_file()), None)
    if path is None:
        raise MissingDataError(f"No manifest was found at {place}. Pass the organiser's {MANIFEST} as --manifest.")
    with settings_file(path.name):
        entries = validated(Manifest, parse_json(path.read_bytes()), path.name).tasks
    return [validated(_rules_class(entry), _without_marker(entry), path.name) for entry in entries]


def _rules_class(entry: dict[str, Any]) -> type[Rules]:
    return _GENERAL_RULES.get(str(entry.get(_CHECKED_AS))) or Registry.with_files().kind(str(entry.get("kind"))).rules


def _without_marker(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in entry.items() if name != _CHECKED_AS}


def instructions(rules: Sequence[Rules]) -> str:
    lines = ["# How to submit", "", "Put all your files in one zip. Folders inside it do not matter."]
    if len(rules) > 1:
        lines.append(_SAME_NAMES)
    for task in rules:
        lines += ["", f"## `{task.id}`" + ("" if task.required else " (optional)"), ""]
        lines += [f"- {line}" for line in task.instructions()]
        if isinstance(task, ImageRules) and any(task.case_names()):
            lines.append(f"- `{MANIFEST}` lists the cases.")
    return "\n".join([*lines, "", _CHECKING])
