"""The text that each volume was to be generated from: prompts.csv, prompts.json or data_input.xlsx."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from scanjudge.core.errors import BadFileError, ChallengeError, Finding, GroundTruthError, count, excerpt
from scanjudge.core.schema import settings_file
from scanjudge.io.folders import find_file
from scanjudge.io.names import split_name
from scanjudge.io.tables import Table, read_table
from scanjudge.io.text import parse_json, read_text
from scanjudge.tasks.ct_generation.spec import ClipSpec

PROMPT_FILES = ("prompts.csv", "prompts.tsv", "prompts.json", "prompts.xlsx", "data_input.xlsx")
_NAME_COLUMNS = ("names", "inputimagename", "name", "case", "caseid", "volumename", "filename", "file", "id")
_TEXT_COLUMNS = ("textprompts", "report", "prompt", "prompts", "textprompt", "text")
_COLUMNS = "Name the columns `case` and `prompt`, `Names` and `Text_prompts`, or `input_image_name` and `report`."
Entries = list[tuple[str, str]]


def find_prompts(*folders: Path) -> Path | None:
    for folder in folders:
        found = [path for name in PROMPT_FILES if (path := find_file(folder, name))]
        if len(found) > 1:
            raise ChallengeError(f"{excerpt(path.name for path in found)} all hold prompts; keep one.")
        if found:
            return found[0]
    return None


class Prompts(NamedTuple):
    entries: Entries  # (case id, prompt) in the file's order
    notices: list[Finding]


def read_prompts(path: Path) -> Prompts:
    with settings_file(path.name):
        data = path.read_bytes()
        if ".json" in path.name.lower():
            text, entries, hint = read_text(data), _from_json(parse_json(data)), ""
        else:
            table = read_table(data)
            text, entries = table.text, _from_table(table)
            hint = "only the first sheet is read" if table.is_workbook else ""
        if entries is None:
            raise BadFileError("no columns for the case and the prompt were found", hint, _COLUMNS)
    entries = [(split_name(name.replace("\\", "/"))[0], prompt.strip()) for name, prompt in entries]
    doubts = text.doubt(*(prompt for _, prompt in entries))
    return Prompts(entries, [replace(doubt, subject=path.name) for doubt in doubts])


def _columns(names: Iterable[str]) -> tuple[int, int] | None:
    plain = [re.sub(r"[^a-z]", "", name.lower()) for name in names]
    name, text = (next((c for c in known if c in plain), None) for known in (_NAME_COLUMNS, _TEXT_COLUMNS))
    if name is None or text is None:
        return None
    if plain.count(name) + plain.count(text) > 2:
        raise BadFileError("a column is given twice", fix="Keep one.")
    return plain.index(name), plain.index(text)


def _from_table(table: Table) -> Entries | None:
    columns = table.under(_columns)
    if columns is None or (found := _columns(columns.names)) is None:
        return None
    names, prompts = (columns.cells[column] for column in found)
    return list(zip(names, prompts, strict=True))


def _from_json(data: object) -> Entries | None:
    if isinstance(data, dict) and all(isinstance(text, str) for text in data.values()):
        return list(data.items())
    if not isinstance(data, list):
        return None
    entries = []
    for item in data:
        if not isinstance(item, dict) or not (columns := _columns(item)):
            return None
        name, text = (list(item.values())[column] for column in columns)
        if not isinstance(text, str | None):
            raise BadFileError("a prompt is not text")
        entries.append((str(name), text or ""))
    return entries


def match_prompts(entries: Entries, cases: Sequence[str], spec: ClipSpec) -> tuple[dict[str, str], list[Finding]]:
    """A prompt for every case, by the protocol's rules for absent and repeated rows."""
    known, prompts = set(cases), dict[str, str]()
    folded = {case.casefold(): case for case in cases}
    for name, text in entries:
        case = name if name in known or len(folded) < len(known) else folded.get(name.casefold(), name)
        if case not in known:
            continue
        if spec.repeated_prompt == "error" and prompts.get(case, text) != text:
            raise GroundTruthError(Finding(case, "a case has two different prompts", fix="Keep one."))
        if case not in prompts or spec.repeated_prompt == "last":
            prompts[case] = text
    lacking = [case for case in cases if not prompts.get(case)]
    if lacking and (spec.missing_prompt == "error" or len(lacking) == len(cases)):
        raise GroundTruthError(
            Finding(excerpt(lacking), f"{count(len(lacking), 'case')} without a prompt", fix="Add them.")
        )
    notices = [
        Finding(case, "no prompt was given, so the empty text is scored, as the protocol does") for case in lacking
    ]
    return {case: prompts.get(case, "") for case in cases}, notices
