"""The participants' pack: the public half of every task, and instructions derived from it."""

from collections.abc import Sequence
from importlib import import_module
from inspect import isabstract
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from scanjudge.contract.places.per_case import PerCase
from scanjudge.contract.reader import Public, Reader
from scanjudge.contract.readers.content import Content
from scanjudge.contract.rules import Place, Rules
from scanjudge.core.console import announce
from scanjudge.core.errors import ChallengeError, Finding, MissingDataError, printable
from scanjudge.core.schema import settings_file, validated
from scanjudge.core.version import __version__
from scanjudge.engine.load import LoadedTask
from scanjudge.engine.registry import Registry, built_in_kinds
from scanjudge.io.text import parse_json
from scanjudge.results.formats import manifest_entry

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

FORMAT = 2
PARTLY_CHECKED = "checked_in_part"
_IN_PART = "the organiser's own code reads the files of task {}, so they may pass here and still be refused"


class Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Annotated[int, Field(ge=1, le=FORMAT)] = 1
    tasks: Annotated[list[dict[str, Any]], Field(min_length=1)]


def manifest_text(tasks: Sequence[LoadedTask]) -> str:
    return Manifest(format=FORMAT, tasks=[_entry(task.rules) for task in tasks]).model_dump_json(indent=1) + "\n"


def _entry(rules: Rules) -> dict[str, Any]:
    entry = rules.model_dump(mode="json") | {"reader": _stored(rules.reader), "place": _stored(rules.place)}
    return entry | ({PARTLY_CHECKED: True} if _runs_plugin_code(rules) else {})


def _is_ours(record_class: type) -> bool:
    return record_class.__module__.startswith("scanjudge.")


def _runs_plugin_code(rules: Rules) -> bool:
    return isinstance(rules.reader, Content) or not (_is_ours(type(rules.reader)) and _is_ours(type(rules.place)))


def _stored(record: Public) -> dict[str, Any]:
    """A participant does not have a plug-in's reader or place, and gets the one of ours that it derives from."""
    ours = next(base for base in type(record).__mro__ if _is_ours(base))
    assert issubclass(ours, Public)
    if isabstract(ours):
        ours = Content if isinstance(record, Reader) else PerCase
    return {"type": ours.__name__, **record.model_dump(mode="json", include=set(ours.model_fields))}


def read_manifest(place: Path) -> Sequence[Rules]:
    """`place` is the manifest or a folder that holds it. Nothing in a manifest can make a plug-in file run."""
    path = next((p for p in (place, place / MANIFEST, place / PACK / MANIFEST) if p.is_file()), None)
    if path is None:
        raise MissingDataError(f"No manifest was found at {place}. Pass the organiser's {MANIFEST} as --manifest.")
    with settings_file(path.name):
        manifest = validated(Manifest, parse_json(path.read_bytes()), path.name)
        entries = manifest.tasks if manifest.format == FORMAT else [manifest_entry(task) for task in manifest.tasks]
    return [_rules(entry, path.name) for entry in entries]


def _rules(entry: dict[str, Any], where: str) -> Rules:
    if entry.pop(PARTLY_CHECKED, False):
        announce([Finding.general(_IN_PART.format(printable(str(entry.get("id")))))], hide_cases=False)
    if entry.get("kind") in built_in_kinds():
        Registry(()).kind(entry["kind"])  # which defines its readers and places
    else:
        import_module("scanjudge.plugins")  # which defines those that any kind may use
    records = {
        "reader": _restored(Reader, entry.get("reader"), where),
        "place": _restored(Place, entry.get("place"), where),
    }
    return validated(Rules, entry | records, where)


def _restored(base: type, stored: object, where: str) -> Public:
    fields = dict(stored) if isinstance(stored, dict) else {}
    name = fields.pop("type", None)
    classes = [base]
    for record_class in classes:
        if record_class.__name__ == name and _is_ours(record_class) and not isabstract(record_class):
            record: Public = validated(record_class, fields, where)
            return record
        classes += record_class.__subclasses__()
    raise ChallengeError(f"{where} has a {base.__name__.lower()} that this version of scanjudge does not know.")


def instructions(rules: Sequence[Rules]) -> str:
    lines = ["# How to submit", "", "Put all your files in one zip, with those of a task in one folder."]
    if len(rules) > 1:
        lines.append(_SAME_NAMES)
    for task in rules:
        lines += ["", f"## `{task.id}`" + ("" if task.required else " (optional)"), ""]
        lines += [f"- {line}" for line in task.instructions()]
        if isinstance(task.place, PerCase) and task.cases:
            lines.append(f"- `{MANIFEST}` lists the cases.")
    return "\n".join([*lines, "", _CHECKING])
