"""The participants' pack: the public half of every task, and instructions. Only what `init` wrote is ever replaced."""

import hashlib
import re
from collections.abc import Sequence
from importlib import import_module
from inspect import isabstract
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from scanjudge.contract.places import PerCase
from scanjudge.contract.rules import Content, Place, Public, Reader, Rules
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
_BESIDE_README = "SUBMITTING.md"
_START = "<!-- `scanjudge init` rewrites this part. Add your own text above or below it. -->"
_SECTION = re.compile(rf"{re.escape(_START)}\r?\n(?P<text>.*?)<!-- end of part (?P<digest>\w+) -->".encode(), re.DOTALL)

_SAME_NAMES = """\
If two tasks have a case of the same name, call its files `<task>_<case>`. A folder named after each task also works,
but a platform may remove that folder if the zip has no other."""

_CHECKING = f"""\
## Check your files first

This applies scanjudge's own checks, without the ground truth:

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
_BEYOND_CHECK = "- The organiser's own code reads these files, so they may pass `scanjudge check` and still be refused."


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
        if _runs_plugin_code(task):
            lines.append(_BEYOND_CHECK)
    return "\n".join([*lines, "", _CHECKING])


def pack_files(pack: Path, tasks: Sequence[LoadedTask]) -> tuple[dict[Path, bytes], list[Finding]]:
    """Each file's new content, and warnings. Nothing is written yet."""
    manifest = pack / MANIFEST
    if manifest.exists() and not _is_untouched_manifest(manifest):
        raise _in_the_way(manifest)
    files = {manifest: manifest_text(tasks).encode()}
    text = instructions([task.rules for task in tasks]).encode()
    readme, beside = pack / INSTRUCTIONS, pack / _BESIDE_README
    for_readme, for_beside = _with_section(readme, text), _with_section(beside, text)
    if for_beside and (beside.exists() or not for_readme):
        files[beside] = for_beside
    if for_readme:
        return files | {readme: for_readme}, []
    if not for_beside:
        raise _in_the_way(beside)
    cause = f"the pack's {INSTRUCTIONS} is not as `init` wrote it, so it stays, and {beside.name} has today's rules"
    return files, [Finding.general(cause, fix="Make sure that the two agree.")]


def _in_the_way(path: Path) -> ChallengeError:
    return ChallengeError(
        f"{path} is not as `init` wrote it, so it is not replaced. Move it, or choose another folder with --pack."
    )


def _is_untouched_manifest(path: Path) -> bool:
    try:
        content = _with_unix_lines(path.read_bytes())
        manifest = Manifest.model_validate_json(content)
    except (OSError, ValidationError):
        return False
    return manifest.model_dump_json(indent=1).encode() == content.strip()


def _with_section(path: Path, text: bytes) -> bytes | None:
    """The file with `text` in place of the section that `init` wrote. None if it has none, or that was edited."""
    section = f"{_START}\n".encode() + text + f"<!-- end of part {_digest(text)} -->".encode()
    if not path.exists():
        return section + b"\n"
    content = path.read_bytes() if path.is_file() else b""
    if _with_unix_lines(content) == text:
        return section + b"\n"
    found = _SECTION.search(content)
    if found is None or _digest(found["text"]) != found["digest"].decode():
        return None
    return content[: found.start()] + section + content[found.end() :]


def _digest(text: bytes) -> str:
    return hashlib.sha256(_with_unix_lines(text)).hexdigest()[:12]


def _with_unix_lines(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n")
