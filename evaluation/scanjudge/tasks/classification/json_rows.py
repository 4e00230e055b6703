"""The forms that a JSON submission can take, each turned into the table that a CSV file would hold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress

from scanjudge.core.errors import BadFileError, LimitError
from scanjudge.io.tables import Columns
from scanjudge.tasks.classification.labels import MAX_CLASSES, case_column, plain

SINGLE_VALUE = "prediction"  # the column of a case's bare number or class
_FORMS = 'Send {"<case>": value, ...}, or a list of objects that each have "case".'


def json_rows(document: object) -> list[tuple[str, object]]:
    """Each case's id and value."""
    if isinstance(document, list) and len(document) == 1:
        with suppress(LookupError, TypeError):  # VLM3D's envelope, which is that of a single job
            document = document[0]["outputs"][0]["value"]
    if isinstance(document, dict) and isinstance(document.get("predictions"), dict | list):
        document = document["predictions"]
    if isinstance(document, dict):
        return list(document.items())
    if not isinstance(document, list):
        raise BadFileError("JSON holds neither an object nor a list", fix=_FORMS)
    rows: list[tuple[str, object]] = []
    for number, entry in enumerate(document, 1):
        if not isinstance(entry, dict) or (column := case_column(list(entry))) is None:
            raise BadFileError("an entry of the JSON list names no case", f"entry {number}", _FORMS)
        rows.append((str(entry.pop(list(entry)[column])).strip(), entry))
    return rows


def as_columns(rows: Sequence[tuple[str, object]], order: Sequence[str]) -> Columns:
    """`order` names the items of a list of probabilities. What a case lacks is an empty cell."""
    names: dict[str, str] = {}
    cells: dict[str, list[str]] = {}
    for row, (case, value) in enumerate(rows):
        for name, item in _named_items(value, order):
            column = names.get(name) or names.setdefault(name, plain(name))
            if column not in cells:
                if len(cells) > len(order) + MAX_CLASSES:
                    raise LimitError("JSON has far more names than the task has labels", name, _FORMS)
                cells[column] = [""] * len(rows)
            if cells[column][row]:
                raise BadFileError("a label is given twice for one case", f"{case}: {name}", "Keep one.")
            cells[column][row] = "" if item is None else str(item).strip()
    cells.pop("case", None)
    return Columns(["case", *cells], list(range(1, len(rows) + 1)), [[case for case, _ in rows], *cells.values()])


def _named_items(value: object, order: Sequence[str]) -> Iterable[tuple[str, object]]:
    if isinstance(value, dict):
        value = value.get("probabilities", value)
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list) and len(value) == len(order):
        return zip(order, value, strict=True)
    return [(SINGLE_VALUE, value[0] if isinstance(value, list) and len(value) == 1 else value)]
