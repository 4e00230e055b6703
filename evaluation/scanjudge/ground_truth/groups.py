"""groups.csv: which centre, scanner or other group each case belongs to."""

from __future__ import annotations

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scanjudge.core.errors import BadFileError, Finding, GroundTruthError, count, excerpt
from scanjudge.core.schema import settings_file
from scanjudge.io.folders import find_file
from scanjudge.io.names import split_name

GROUPS_FILE = "groups.csv"
_FORM = "Name the first column `case`, and add a column for each way to group the cases."


@dataclass(frozen=True)
class Groups:
    """`columns` goes column -> case -> group. An empty cell puts the case in no group of that column."""

    columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def column(self, name: str) -> str | None:
        return next((column for column in self.columns if column.casefold() == name.casefold()), None)

    def require_rows(self, cases: Collection[str]) -> None:
        """A case without a row would silently be missing from its group's score."""
        for of_case in self.columns.values():
            if absent := [case for case in cases if _row_of(case, of_case) is None]:
                cause = f"{count(len(absent), 'case')} without a row"
                raise GroundTruthError(Finding(GROUPS_FILE, cause, excerpt(absent), "Add a row for every case."))

    def members(self, cases: Sequence[str]) -> Iterator[tuple[str, str, list[str]]]:
        """Each column and group with its cases. Letter case does not tell groups apart."""
        self.require_rows(cases)
        for column, of_case in self.columns.items():
            spelling, members = dict[str, str](), defaultdict(list)
            for case in cases:
                if name := _row_of(case, of_case):
                    members[spelling.setdefault(name.casefold(), name)].append(case)
            for name in sorted(members):
                yield column, name, members[name]


def _row_of(case: str, of_case: Mapping[str, str]) -> str | None:
    return of_case.get(case, of_case.get(case.casefold()))


def read_groups(*folders: Path) -> Groups:
    """From the first of `folders` that has the file."""
    path = next(filter(None, (find_file(folder, GROUPS_FILE) for folder in folders if folder.is_dir())), None)
    if path is None:
        return Groups()
    from scanjudge.io.tables import read_table

    with settings_file(path.name):
        table = read_table(path.read_bytes()).under(
            lambda cells: "case" in map(str.casefold, cells) and sum(map(bool, cells)) > 1
        )
        if table is None:
            raise BadFileError("no header with `case` and a further column was found", fix=_FORM)
        names = [name.casefold() for name in table.names]
        if repeated := [name for name, times in Counter(filter(None, names)).items() if times > 1]:
            raise BadFileError("a column is given twice", repeated[0], "Keep one.")
        cases = [split_name(cell)[0] for cell in table.cells[names.index("case")]]
        if len(set(cases)) < len(cases):
            raise BadFileError("a case has two rows, or several rows have no case", fix="Give each case one row.")
    # A case is also found under its folded name, unless that is another case's too.
    folded = Counter(case.casefold() for case in cases)
    columns = {}
    for name, cells in zip(table.names, table.cells, strict=True):
        if name and name.casefold() != "case":
            exact = {case: unicodedata.normalize("NFC", cell) for case, cell in zip(cases, cells, strict=True)}
            columns[name] = {
                case.casefold(): cell for case, cell in exact.items() if folded[case.casefold()] == 1
            } | exact
    return Groups(columns)
