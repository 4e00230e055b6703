"""The forms that a JSON submission can take, each turned into the table that a CSV file would hold."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from scanjudge.core.errors import BadFileError
from scanjudge.io.ids import UNKNOWN, Ids
from scanjudge.io.tables import Columns, most_cells, named_id_columns, patient_columns, plain, too_wide

Rows = list[tuple[str, object]]  # each case's id and value
_SINGLE_VALUE = "prediction"  # the column of a case's bare number or class
_SAMPLE = 1000  # so many ids show whether they are the cases
_FORMS = 'Send {"<case>": value, ...}, or a list of objects that each have "case".'


def json_rows(document: object, ids: Ids) -> Rows:
    """The comments name each `orient` of pandas' `to_json`."""
    match document:
        case [{"outputs": [{"value": value}, *_]}]:  # VLM3D's envelope, which is that of a single job
            return json_rows(value, ids)
        case list(entries) | {"schema": _, "data": list(entries)}:  # records, values or table
            return [_row(entry, number) for number, entry in enumerate(entries, 1)]
        case {"index": list(index), "data": list(data), **rest} if len(index) == len(data):  # split
            return _rows_of_object(dict(zip(map(str, index), _named(data, rest.get("columns")), strict=True)), ids)
        case {"columns": names, "data": list(data)}:  # split, without its index
            return json_rows(_named(data, names), ids)
        case dict():
            return _rows_of_object(document, ids)
    raise BadFileError("JSON holds neither an object nor a list", fix=_FORMS)


def _name_cases(texts: Iterable[str], ids: Ids) -> bool:
    return any(place != UNKNOWN for place in ids.places(list(itertools.islice(texts, _SAMPLE))))


def _rows_of_cases(value: object, ids: Ids) -> Rows:
    """Empty unless `value` is a whole table of the cases."""
    with suppress(BadFileError):
        rows = json_rows(value, ids)
        if _name_cases((case for case, _ in rows), ids):
            return rows
    return []


def _rows_of_object(document: dict[str, object], ids: Ids) -> Rows:
    first = next(iter(document.values()), None)
    has_ids_inside = isinstance(first, dict) and named_id_columns(list(first))  # the keys may merely number the rows
    if has_ids_inside and (rows := _rows_of_cases(list(document.values()), ids)):  # index
        return rows
    if _name_cases(document, ids):
        return list(document.items())

    columns = {name: column for name, column in document.items() if isinstance(column, dict | list)}
    if named_id_columns(list(columns)):  # columns
        return json_rows(list(_transposed(columns).values()), ids)
    if "predictions" in columns:
        if others := [name for name in columns if name != "predictions" and _rows_of_cases(columns[name], ids)]:
            raise BadFileError("JSON holds the cases twice", f"under 'predictions' and {others[0]!r}", "Keep one.")
        return json_rows(columns["predictions"], ids)
    if any(isinstance(column, dict) and _name_cases(column, ids) for column in columns.values()):
        return list(_transposed(columns).items())
    if patient_columns(list(columns)):
        return json_rows(list(_transposed(columns).values()), ids)
    return list(document.items())


def _named(rows: list[object], names: object) -> list[object]:
    if not isinstance(names, list):
        return rows
    named: list[object] = []
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(names) or len(set(map(str, names))) < len(names):
            raise BadFileError("a row of the JSON does not have one value for each column", f"row {number}", _FORMS)
        named.append(dict(zip(map(str, names), row, strict=True)))
    return named


def _transposed(columns: Mapping[str, dict[str, object] | list[object]]) -> dict[str, dict[str, object]]:
    if len({len(column) for column in columns.values() if isinstance(column, list)}) > 1:
        raise BadFileError("the lists of the JSON differ in length", fix=_FORMS)
    rows: dict[str, dict[str, object]] = {}
    for name, column in columns.items():
        for key, item in column.items() if isinstance(column, dict) else enumerate(column):
            rows.setdefault(str(key), {})[name] = item
    return rows


def _row(entry: object, number: int) -> tuple[str, object]:
    if isinstance(entry, list) and len(entry) > 1 and isinstance(entry[0], str):  # values
        return entry[0].strip(), entry[1] if len(entry) == 2 else entry[1:]
    if isinstance(entry, dict):
        names = list(entry)
        id_names = [names[column] for column in named_id_columns(names)]
        if not id_names:  # row names, as pandas and jsonlite call them, unless they merely number the rows
            id_names = [name for name in ("index", "_row") if not str(entry.get(name, 0)).isdigit()]
        id_names = id_names or [names[column] for column in patient_columns(names)]
        if id_names:
            return str(entry[id_names[0]]).strip(), {name: entry[name] for name in names if name != id_names[0]}
    raise BadFileError("an entry of the JSON list names no case", f"entry {number}", _FORMS)


def as_columns(rows: Rows, order: Sequence[str], most_columns: int, file_bytes: int) -> Columns:
    """`order` names the items of a case's list. What a case lacks is an empty cell."""
    cells: dict[str, list[str]] = {}
    for row, (case, value) in enumerate(rows):
        for name, item in _named_items(value, order):
            column = plain(name)
            if column not in cells:
                if len(cells) >= most_columns or len(cells) * len(rows) > most_cells(file_bytes):
                    raise too_wide("the JSON has far more names than the task has labels")
                cells[column] = [""] * len(rows)
            if cells[column][row]:
                raise BadFileError("a label is given twice for one case", f"{case}: {name}", "Keep one.")
            cells[column][row] = "" if item is None else str(item).strip()
    cells.pop("case", None)
    return Columns(["case", *cells], list(range(1, len(rows) + 1)), [[case for case, _ in rows], *cells.values()])


def _named_items(value: object, order: Sequence[str]) -> Iterator[tuple[str, object]]:
    """What stands beside the probabilities is kept: it may be a second prediction."""
    for key, item in value.items() if isinstance(value, dict) else [(_SINGLE_VALUE, value)]:
        prefix = "" if key == "probabilities" or item is value else f"{key} "
        if isinstance(item, dict):
            yield from ((prefix + name, inner) for name, inner in item.items())
        elif not isinstance(item, list):
            yield key, item
        elif len(item) == len(order):
            yield from ((prefix + name, inner) for name, inner in zip(order, item, strict=True))
        else:
            yield key, item[0] if len(item) == 1 else item
