"""`--cases`: the part of the ground truth that a researcher wants scored, such as one fold."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from scanjudge.contract.rules import Rules
from scanjudge.core.errors import BadFileError, UsageError, count, excerpt
from scanjudge.io.ids import UNKNOWN
from scanjudge.io.source import Source
from scanjudge.io.text import parse_json

SUBMITTED = "submitted"
Cases = str | Path | Iterable[str | int]
_MAX_BYTES = 1 << 28
_FORMS = "Write one id on each line, a table with a column `case`, or a JSON list."


class Subset:
    """Chooses each task's cases as it is loaded. `find_files` lists the submission, as that task would see it."""

    def __init__(self, cases: Cases, tasks: Collection[str], find_files: Callable[[Rules], Sequence[Source]]) -> None:
        self._listed = None if isinstance(cases, str) and cases.lower() == SUBMITTED else _listed(cases)
        self._tasks = [task.casefold() for task in tasks]
        self._find_files = find_files
        self._known: set[str] = set()

    def choose(self, rules: Rules) -> Collection[str]:
        """A task for which nothing was submitted stays whole, and is then refused or not entered as usual."""
        if self._listed is None:
            others = set(self._tasks) - {rules.id.casefold()}
            files = [file for file in self._find_files(rules) if others.isdisjoint(file.name.casefold().split("/"))]
            return rules.place.submitted(files, rules) or rules.cases
        chosen = _cases_named(self._listed, rules)
        self._known.update(chosen)
        if len(self._tasks) == 1:
            self.require_known(f" The cases are {excerpt(rules.cases, 3)}.")
        if not chosen:
            raise UsageError(f"--cases names no case of task {rules.id}. Give --ground-truth the folder of one task.")
        return set(chosen.values())

    def require_known(self, examples: str = "") -> None:
        if unknown := [name for name in self._listed or () if name not in self._known]:
            raise UsageError(
                f"--cases lists {count(len(unknown), 'id')} that the ground truth lacks: {excerpt(unknown)}.{examples} "
                "For cases of the training split, such as those of labelsTr beside labelsTs, add `--split train`."
            )


def _cases_named(names: Sequence[str], rules: Rules) -> dict[str, str]:
    chosen = {}
    for name, place in zip(names, rules.ids.places(names), strict=True):
        if place != UNKNOWN:
            chosen[name] = rules.ids.cases[place]
        elif found := rules.names.named(name):
            chosen[name] = found[0]
    return chosen


def _listed(cases: Cases) -> list[str]:
    ids = _read(str(cases)) if isinstance(cases, str | Path) else [str(case) for case in cases]
    if not ids:
        raise UsageError("--cases lists no case.")
    return list(dict.fromkeys(ids))


def _read(given: str) -> list[str]:
    """`FILE:PART` takes one part of a JSON file: a fold by its number, or a list by its name."""
    name, _, part = (given, "", "") if Path(given).exists() or ":" not in given else given.rpartition(":")
    path = Path(name)
    if not path.exists() or path.is_dir():
        raise UsageError(f"--cases takes a file of case ids, or the word `{SUBMITTED}`; there is no file {name}.")
    try:
        with path.open("rb") as file:  # it may be a pipe, as from `<(ls predictions)`
            data = file.read(_MAX_BYTES)
        if len(data) == _MAX_BYTES:
            raise BadFileError("file is too large for a list of cases")
        if part or path.suffix.lower() == ".json" or re.match(rb"\s*[\[{]", data):
            return _of_json(parse_json(data), name, part.strip().lower())
        return _of_table(data)
    except OSError as error:
        raise UsageError(f"--cases: {name} cannot be read: {error.strerror}.") from None
    except BadFileError as error:
        raise UsageError(f"--cases: {error.about(name)}") from None


def _of_json(content: object, name: str, part: str) -> list[str]:
    parts = _parts(content)
    part = re.sub(r"^fold[_ -]?(?=\d)", "", part)
    if part or parts:
        if part not in parts and (part or len(parts) > 1):
            cause = f"file has no part {part!r}" if part else "file has several lists of cases"
            fix = f"Choose one of {excerpt(parts)}, as in `--cases {name}:{min(parts)}`." if parts else _FORMS
            raise BadFileError(cause, fix=fix)
        content = parts[part or min(parts)]
    if not isinstance(content, list) or not all(type(case) in (str, int) for case in content):
        raise BadFileError("file is no list of case ids", fix=_FORMS)
    return [str(case) for case in content if str(case).strip()]


def _parts(content: object) -> dict[str, object]:
    """The named lists of an object, or the validation cases of each fold in nnU-Net's splits_final.json."""
    if isinstance(content, dict):
        return {name.strip().lower(): cases for name, cases in content.items() if isinstance(cases, list)}
    folds = map(_parts, content) if isinstance(content, list) else ()
    return {str(number): fold["val"] for number, fold in enumerate(folds) if "val" in fold}


def _of_table(data: bytes) -> list[str]:
    from scanjudge.io.tables import named_id_columns, read_sheets

    sheets = [table for table in read_sheets(data) if any(table.rows())]
    if len(sheets) > 1:
        raise BadFileError("workbook has several sheets", fix="Keep one.")
    if not sheets:
        return []
    if columns := sheets[0].under(named_id_columns):
        return list(filter(None, columns.cells[named_id_columns(columns.names)[0]]))
    rows = [list(filter(None, row.cells)) for row in sheets[0].rows() if not row.cells[0].startswith("#")]
    if len(rows) > 1 and any(len(cells) > 1 for cells in rows):
        raise BadFileError("table has several columns, and none is called `case`", fix=_FORMS)
    return [cell for cells in rows for cell in cells]
