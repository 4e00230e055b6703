"""groups.csv: which centre, scanner or other group each case belongs to."""

import math
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from scanjudge.core.errors import BadFileError, ChallengeError, Finding, GroundTruthError, count, excerpt
from scanjudge.core.schema import Number, Settings, did_you_mean, settings_file
from scanjudge.io.folders import find_file
from scanjudge.io.ids import UNKNOWN, Ids, tidy

GROUPS_FILE = "groups.csv"
_PATIENT = re.compile(r"(patient|subject)[\W_]?(id)?", re.IGNORECASE)
_ONE_ROW = "Give each case one row."


class Grouping(Settings):
    """How the cells of a column become groups: numbers by the bounds `up_to`, which they may equal, or by `rename`."""

    up_to: list[Number] = []
    rename: dict[str, str] = {}
    if_empty: str = ""

    def groups(self, column: str, cells: Sequence[str]) -> list[str]:
        renamed = {tidy(cell).casefold(): group for cell, group in self.rename.items()}
        names = {cell: renamed.get(cell.casefold(), cell) if cell else self.if_empty for cell in set(cells)}
        if self.up_to:
            names |= self._bins(column, sorted(cell for cell in names if cell and cell.casefold() not in renamed))
        return [names[cell] for cell in cells]

    def _bins(self, column: str, cells: Sequence[str]) -> dict[str, str]:
        """A column without any number is taken to hold groups already."""
        from scanjudge.io.arrays import numbers_or_nan

        numbers = dict(zip(cells, numbers_or_nan(cells).tolist(), strict=True))
        words = [cell for cell, number in numbers.items() if math.isnan(number)]
        if len(words) == len(cells):
            return {}
        if words:
            fix = "Write a number, or leave the cell empty."
            raise GroundTruthError(Finding(GROUPS_FILE, f"the column {column} mixes numbers and words", words[0], fix))
        bounds = sorted(self.up_to)
        names = [*(f"up to {bound:g}" for bound in bounds), f"over {bounds[-1]:g}"]
        return {cell: names[bisect_left(bounds, number)] for cell, number in numbers.items()}


@dataclass(frozen=True)
class Groups:
    """`columns` goes column -> the group of each of `ids`. An empty cell puts the case in no group of that column."""

    ids: Sequence[str] = ()
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def column(self, name: str) -> str | None:
        return next((column for column in self.columns if column.casefold() == tidy(name).casefold()), None)

    def regrouped(self, groupings: Mapping[str, Grouping]) -> Self:
        columns = dict(self.columns)
        if not columns:
            return self
        for name, grouping in groupings.items():
            column = self.column(name)
            if column is None:
                hint = did_you_mean(name, columns)
                raise ChallengeError(f"groupings names {name!r}, which is no column of {GROUPS_FILE}{hint}.")
            columns[column] = grouping.groups(column, columns[column])
        return replace(self, columns=columns)

    def patient_column(self, stated: str | None) -> str | None:
        """The one that the settings name, or else the one that is called so."""
        if stated is not None:
            if self.columns and self.column(stated) is None:
                raise ChallengeError(
                    f"patient_column names {stated!r}, which is no column of {GROUPS_FILE}"
                    f"{did_you_mean(stated, self.columns)}."
                )
            return self.column(stated)
        fitting = [column for column in self.columns if _PATIENT.fullmatch(column)]
        if len(fitting) > 1:
            columns = excerpt(fitting)
            raise ChallengeError(f"In {GROUPS_FILE}, {columns} could each name the patient. Set patient_column.")
        return next(iter(fitting), None)

    def _rows(self, cases: Sequence[str]) -> list[int]:
        """Each case's row. A case without one would silently be missing from its group's score."""
        rows: dict[int, int] = {}
        for row, place in enumerate(Ids(cases).places(self.ids)):
            if place != UNKNOWN and rows.setdefault(place, row) != row:
                detail = f"{self.ids[rows[place]]} and {self.ids[row]}"
                raise GroundTruthError(Finding(GROUPS_FILE, "a case has two rows", detail, _ONE_ROW))
        if absent := [case for place, case in enumerate(cases) if place not in rows]:
            cause = f"{count(len(absent), 'case')} without a row"
            raise GroundTruthError(Finding(GROUPS_FILE, cause, excerpt(absent), "Add a row for every case."))
        return [rows[place] for place in range(len(cases))]

    def members(self, cases: Sequence[str]) -> Iterator[tuple[str, str, list[str]]]:
        """Each column and group with its cases. Letter case does not tell groups apart."""
        rows = self._rows(cases) if self.columns and cases else []
        for column, names in self.columns.items():
            spelling, members = dict[str, str](), defaultdict(list)
            for case, row in zip(cases, rows, strict=True):
                if name := names[row]:
                    members[spelling.setdefault(name.casefold(), name)].append(case)
            for name in sorted(members):
                yield column, name, members[name]


def read_groups(*folders: Path) -> Groups:
    """From the first of `folders` that has the file."""
    path = next(filter(None, (find_file(folder, GROUPS_FILE) for folder in folders if folder.is_dir())), None)
    if path is None:
        return Groups()
    from scanjudge.io.tables import id_columns, read_case_table

    with settings_file(path.name):
        data = path.read_bytes()
        table = read_case_table(data)
        id_column = id_columns(table)[0]
        ids = table.cells[id_column]
        if twice := [case for case, times in Counter(ids).items() if times > 1]:
            raise BadFileError("a case has two rows, or several rows have no case", twice[0], _ONE_ROW)
    no_group = "" if b'"NA"' in data else "NA"  # R puts a name in quotes, and a missing value in none
    columns = {
        tidy(name): ["" if cell == no_group else tidy(cell) for cell in table.cells[place]]
        for place, name in enumerate(table.names)
        if name and place != id_column
    }
    return Groups(ids, columns)
