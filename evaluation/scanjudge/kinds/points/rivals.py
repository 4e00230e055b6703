"""What shows that a submitted file or column is an attempt at a prediction, though it cannot be scored as one."""

import re
from collections.abc import Sequence

from scanjudge.core.errors import BadFileError
from scanjudge.io.ids import Ids
from scanjudge.io.source import Source
from scanjudge.io.tables import read_sheets

_SNIFFED = 1 << 16
_MAX_WORKBOOK_BYTES = 1 << 29
_CELL = re.compile(r"[^\s,;:|\"'()\[\]{}<>=]+")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan", re.IGNORECASE)
# Over a letter for each cell: C is a case, N a number and w any other word.
_CASE_AND_POINT = re.compile(r"Cw{0,3}Nw?N")


def sheets_with_points(file: Source, ids: Ids, is_of_a_case: bool = False) -> int:
    """How many different sheets, or whether a text, has a case and then two numbers. A case's file needs just those."""
    try:
        if file.name.lower().endswith(".xlsx"):
            texts = {sheet.text.content[:_SNIFFED] for sheet in read_sheets(file.read_bytes(_MAX_WORKBOOK_BYTES))}
        else:
            with file.open() as stream:
                texts = {stream.read(_SNIFFED).decode("utf-8", "ignore").replace("\0", "").lstrip("\ufeff")}
    except BadFileError:
        return 1
    outlines = [_outline(text, ids) for text in texts]
    return sum(bool(_CASE_AND_POINT.search(each)) or (is_of_a_case and "NN" in each) for each in outlines)


def _outline(text: str, ids: Ids) -> str:
    """A number can be an id only in quotes or at the start of a line."""

    def letter(cell: re.Match[str]) -> str:
        is_number = _NUMBER.fullmatch(cell[0])
        may_be_id = not is_number or text[cell.start() - 1 : cell.start()] in ("", "\n", '"')
        return "C" if may_be_id and ids.find(cell[0]) else "N" if is_number else "w"

    return "".join(map(letter, _CELL.finditer(text)))


def further_coordinates(unused: Sequence[str]) -> list[str]:
    """Two columns whose names differ as x and y do. Two such pairs are a box, and a size or spread is no place."""
    names = {name.casefold(): name for name in unused if not re.search("(?i)spac|size|scale|std|sigma|var", name)}
    twins = [
        [name, names[twin]]
        for folded, name in names.items()
        for found in re.finditer("x", folded)
        if (twin := f"{folded[: found.start()]}y{folded[found.end() :]}") in names
    ]
    return twins[0] if len(twins) == 1 else []
