"""groups.csv: which centre, scanner or other group each case belongs to."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scanjudge.core.errors import BadFileError, ChallengeError, Finding, GroundTruthError, count, excerpt
from scanjudge.core.schema import did_you_mean, settings_file
from scanjudge.io.folders import find_file
from scanjudge.io.ids import UNKNOWN, Ids, tidy

GROUPS_FILE = "groups.csv"
_PATIENT = re.compile(r"(patient|subject)[\W_]?(id)?", re.IGNORECASE)
_ONE_ROW = "Give each case one row."


@dataclass(frozen=True)
class Groups:
    """`columns` goes column -> the group of each of `ids`. An empty cell puts the case in no group of that column."""

    ids: Sequence[str] = ()
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def column(self, name: str) -> str | None:
        return next((column for column in self.columns if column.casefold() == tidy(name).casefold()), None)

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
