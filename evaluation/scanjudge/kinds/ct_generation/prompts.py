"""The text that each volume was to be generated from: prompts.csv, prompts.json or data_input.xlsx."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from scanjudge.core.errors import BadFileError, ChallengeError, Finding, GroundTruthError, count, excerpt
from scanjudge.core.schema import settings_file
from scanjudge.features.preprocess import ClipSpec
from scanjudge.io.folders import find_files
from scanjudge.io.ids import UNKNOWN, Ids, case_id
from scanjudge.io.tables import Table, read_table
from scanjudge.io.text import parse_json, read_text

PROMPT_FILES = ("prompts.csv", "prompts.tsv", "prompts.json", "prompts.xlsx", "data_input.xlsx")
_NAME_COLUMNS = ("names", "inputimagename", "name", "case", "caseid", "volumename", "filename", "file", "id")
_TEXT_COLUMNS = ("textprompts", "report", "prompt", "prompts", "textprompt", "text")
_COLUMNS = "Name the columns `case` and `prompt`, `Names` and `Text_prompts`, or `input_image_name` and `report`."
Entries = list[tuple[str, str]]  # (case id, prompt) in the file's order


def find_prompts(*folders: Path) -> Path | None:
    by_folder = (find_files(folder, *PROMPT_FILES) for folder in folders)
    found: list[Path] = next(filter(None, by_folder), [])
    if len(found) > 1:
        raise ChallengeError(f"{excerpt(path.name for path in found)} all hold prompts; keep one.")
    return found[0] if found else None


def read_prompts(path: Path, cases: Sequence[str] = ()) -> tuple[Entries, list[Finding]]:
    """`cases` tell which of several columns holds the ids."""
    with settings_file(path.name):
        data = path.read_bytes()
        if ".json" in path.name.lower():
            text, entries, hint = read_text(data), _from_json(parse_json(data), cases), ""
        else:
            table = read_table(data)
            text, entries = table.text, _from_table(table, cases)
            hint = "only the first sheet is read" if table.is_workbook else ""
        if entries is None:
            raise BadFileError("no columns for the case and the prompt were found", hint, _COLUMNS)
    entries = [(case_id(name), prompt.strip()) for name, prompt in entries]
    doubts = text.doubt(*(prompt for _, prompt in entries))
    return entries, [replace(doubt, subject=path.name) for doubt in doubts]


def _among(names: Iterable[str], known: Sequence[str]) -> list[str]:
    return [name for name in names if re.sub(r"[^a-z]", "", name.lower()) in known]


def _is_header(names: Sequence[str]) -> bool:
    return bool(_among(names, _NAME_COLUMNS) and _among(names, _TEXT_COLUMNS))


def _entries(columns: Mapping[str, Sequence[str]], cases: Sequence[str]) -> Entries:
    """Columns that say the same are one reading, and one that names no case, such as a row number, is none."""
    ids, texts = Ids(cases), _among(columns, _TEXT_COLUMNS)
    places = {name: tuple(ids.places(columns[name])) for name in _among(columns, _NAME_COLUMNS)}
    names = [name for name, found in places.items() if set(found) - {UNKNOWN}] or list(places)
    if len({places[name] for name in names}) > 1:
        raise BadFileError("two columns could each name the case", excerpt(names), "Keep one.")
    if len({tuple(columns[name]) for name in texts}) > 1:
        raise BadFileError("two columns could each be the prompt", excerpt(texts), "Keep one.")
    return list(zip(columns[names[0]], columns[texts[0]], strict=True))


def _from_table(table: Table, cases: Sequence[str]) -> Entries | None:
    columns = table.under(_is_header)
    if columns is None or not _is_header(columns.names):
        return None
    used = _among(columns.names, _NAME_COLUMNS + _TEXT_COLUMNS)
    if len(set(used)) < len(used):
        raise BadFileError("a column is given twice", excerpt(used), "Keep one.")
    return _entries({name: columns.cells[columns.names.index(name)] for name in used}, cases)


def _from_json(data: object, cases: Sequence[str]) -> Entries | None:
    if isinstance(data, dict) and all(isinstance(text, str) for text in data.values()):
        return list(data.items())
    if not isinstance(data, list) or not all(isinstance(item, dict) and _is_header(list(item)) for item in data):
        return None
    entries = []
    for keys, group in groupby(data, key=sorted):
        items = list(group)
        texts = {key: [item[key] for item in items] for key in _among(keys, _TEXT_COLUMNS)}
        if not all(isinstance(text, str | None) for column in texts.values() for text in column):
            raise BadFileError("a prompt is not text")
        names = {key: [str(item[key]) for item in items] for key in _among(keys, _NAME_COLUMNS)}
        entries += _entries(names | {key: [text or "" for text in column] for key, column in texts.items()}, cases)
    return entries


def match_prompts(entries: Entries, cases: Sequence[str], spec: ClipSpec) -> tuple[dict[str, str], list[Finding]]:
    """A prompt for every case, by the protocol's rules for absent and repeated rows."""
    prompts: dict[str, str] = {}
    places = Ids(cases).places([name for name, _ in entries])
    for place, (_, text) in zip(places, entries, strict=True):
        if place == UNKNOWN:
            continue
        case = cases[place]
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
