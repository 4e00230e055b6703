"""Lists of points as named columns, from Grand Challenge's JSON and the like, and the numbers in such columns."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from scanjudge.core.errors import BadFileError, LimitError
from scanjudge.core.types import Array
from scanjudge.io.tables import plain, require_clear_commas, require_clear_points

Cells = Sequence[object]  # text or JSON values; None and "" are empty
_MOST_FIELDS = 64
_FORM = 'Write {"points": [{"point": [x, y]}, ...]}, with an empty list if there are none.'
_FORM_WITH_NAMES = f'{_FORM} A landmark has its "name" beside its "point".'
_EMPTY = (None, "", "NA")  # as R leaves a cell empty


class NoPointsError(BadFileError):
    """The file is something else than a list of points, and not just a faulty one."""


class Sheet(NamedTuple):
    names: Sequence[str]
    cells: Sequence[Cells]  # `cells[n]` stands under `names[n]`
    row_numbers: Sequence[int]
    fields: Mapping[str, object]  # what a JSON object holds beside its points
    row_word: str = "row"
    lists_cases: bool = False  # by its form, it also has the cases without points
    has_decimal_points: bool = True  # as in `Columns`

    def where(self, row: int) -> str:
        return f"{self.row_word} {self.row_numbers[row]}"


def json_sheet(content: object, coordinates: Sequence[str]) -> Sheet:
    """From a list of points, an object with one as `points`, or an object with either for each case.

    A point is a list, or an object that may have one as `point`. `coordinates` names the places in such a list.
    """
    fields: dict[str, object] = {}
    entries = _entries(content)
    cases: list[object] = []
    if entries is None:
        by_case = {case: _entries(value) for case, value in content.items()} if isinstance(content, dict) else {}
        if not by_case or None in by_case.values():
            raise NoPointsError("file holds no list of points", fix=_FORM)
        filled = {case: listed or [{}] for case, listed in by_case.items()}
        entries = list(chain.from_iterable(filled.values()))
        cases = [case for case, listed in filled.items() for _ in listed]
    elif isinstance(content, dict):
        fields = content
    if not {type(entry) for entry in entries} <= {dict, list}:
        raise (BadFileError if fields else NoPointsError)(
            "a point is neither an object nor a list", fix=_FORM_WITH_NAMES
        )
    objects = [entry if isinstance(entry, dict) else {"point": entry} for entry in entries]
    keys = list(dict.fromkeys(chain.from_iterable(objects)))
    if len(keys) > _MOST_FIELDS:
        raise LimitError("points have too many fields", f"at most {_MOST_FIELDS}", "Keep those that are needed.")
    columns: list[tuple[str, Cells]] = [("case", cases)] if cases else []
    for key in keys:
        cells = [entry.get(key) for entry in objects]
        columns += _spread(cells, coordinates) if plain(key) == "point" else [(key, cells)]
    names = [name for name, _ in columns]
    return Sheet(names, [cells for _, cells in columns], range(1, len(entries) + 1), fields, "point", bool(cases))


def _entries(content: object) -> list[object] | None:
    if isinstance(content, dict):
        lists = [value for key, value in content.items() if plain(key) == "points"]
        if len(lists) > 1:
            raise BadFileError("a key is given twice", "in different spellings", "Keep one.")
        content = lists[0] if lists else None
    return content if isinstance(content, list) else None


def _spread(cells: Cells, coordinates: Sequence[str]) -> list[tuple[str, Cells]]:
    names = [*coordinates, "z"] if len(coordinates) == 2 else coordinates
    lists = [cell if isinstance(cell, list) else [cell] for cell in cells]
    longest = max(map(len, lists))
    if longest > len(names):
        fix = f"Write each as [{', '.join(coordinates)}]."
        raise BadFileError("a point has too many coordinates", f"{longest}", fix)
    return [
        (name, [values[place] if place < len(values) else None for values in lists])
        for place, name in enumerate(names[: max(longest, 2)])
        if name != "unused"
    ]


def numbers(sheet: Sheet, quantities: Sequence[Sequence[int]]) -> list[Array]:
    """Of each quantity's columns in turn. NaN for an empty cell; anything else that is no finite number is refused."""
    columns = list(chain.from_iterable(quantities))
    texts = {column: [cell for cell in sheet.cells[column] if isinstance(cell, str)] for column in columns}
    require_clear_commas(list(chain.from_iterable(texts.values())))
    for quantity in quantities:
        require_clear_points([texts[column] for column in quantity], sheet.has_decimal_points)
    return [_numbers(sheet, column) for column in columns]


def _numbers(sheet: Sheet, column: int) -> Array:
    cells = sheet.cells[column]
    if {type(cell) for cell in cells} <= {str, int, float}:
        with suppress(ValueError, OverflowError):
            values = np.array(cells, float)
            if np.isfinite(values).all():
                return values
    values = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        if cell in _EMPTY:
            continue
        with suppress(ValueError):
            values[row] = float(str(cell).replace(",", ".").replace("\u2212", "-"))
        if not np.isfinite(values[row]):
            detail = f"{sheet.where(row)}: {sheet.names[column]} is {cell!r:.40}"
            raise BadFileError(
                "a value is not a finite number", detail, "Write a plain number, or leave the point out."
            )
    return values


class Labels(NamedTuple):
    """A column of text: row n holds `distinct[codes[n]]`."""

    distinct: list[str]
    codes: Array

    def mapped(self, values: Sequence[int]) -> Array:
        """For each row, the value that stands at its text's place."""
        by_row: Array = np.array(values, int)[self.codes]
        return by_row


def labels(cells: Cells) -> Labels:
    texts = [cell if isinstance(cell, str) else "" if cell is None else plain(str(cell)) for cell in cells]
    places: dict[str, int] = {}
    codes = [places.setdefault(text, len(places)) for text in texts]
    return Labels([text.strip() for text in places], np.array(codes, int))
