"""The organiser's table. Where it does not say which columns count, the organiser is asked."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scanjudge.contract.places import OneFile
from scanjudge.contract.readers.rows import TABLE_SUFFIXES, shows_numbers
from scanjudge.contract.rules import ALL_CASES, Expected, Files, Read, Reader
from scanjudge.core.errors import BadFileError, ChallengeError, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.core.types import Array
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.groups import GROUPS_FILE
from scanjudge.io.folders import children
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.io.tables import INDEX_NAMES, Columns, distinct_ids, id_columns, plain, read_case_table
from scanjudge.kinds.regression.spec import LARGEST, RegressionSpec
from scanjudge.kinds.regression.tables import numbered_rows, numbers_in, words_of

TIME_WORDS = {"time", "duration", "follow", "followup", "survival", "years", "months", "weeks", "days"}
EVENT_WORDS = {"event", "observed", "death", "died", "recurrence", "relapse"}
OPPOSITE_WORDS = {"no", "not", "free", "censor", "censored", "censoring", "censorship"}
_EVENTS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_Cells = Mapping[str, Sequence[str]]  # by column


class ReferenceFile(OneFile):
    """Under another name, it must be the folder's only table."""

    names: tuple[str, ...] = ("labels", "ground_truth")
    suffixes: tuple[str, ...] = TABLE_SUFFIXES

    def find(self, folder: TaskFolder, cases: Sequence[str] | None) -> dict[str, Files]:
        if named := super().find(folder, cases):
            return named
        paths = [path for path in children(folder.data) if path.suffix.lower() in self.suffixes]
        paths = [path for path in paths if path.name.lower() != GROUPS_FILE]
        if len(paths) > 1:
            names = excerpt(path.name for path in paths)
            raise ChallengeError(f"Task {folder.id} has several tables: {names}. Call its references' one labels.csv.")
        return {ALL_CASES: (Source.of(paths[0]),)} if paths else {}


@dataclass(frozen=True)
class References:
    """In a survival task, the one target is the time of follow-up, and `event[case]` says how that ended."""

    targets: tuple[str, ...]
    cases: list[str]
    values: Array  # [target, case]
    event: Array
    row_count: int | None = None  # of the whole table, if rows are paired by position

    def only(self, cases: Collection[str] | None) -> Self:
        """Those cases, or all, sorted by id: the order of a table's rows may give its values away."""
        places = [place for place, case in enumerate(self.cases) if cases is None or case in cases]
        places.sort(key=self.cases.__getitem__)
        chosen = [self.cases[place] for place in places]
        return replace(self, cases=chosen, values=self.values.take(places, axis=1), event=self.event.take(places))

    def digest(self) -> str:
        """A lone target's name is in no key, and so makes no difference."""
        order = sorted(range(len(self.targets)), key=self.targets.__getitem__)
        content = hashlib.sha256((self.values[order] + 0.0).tobytes() + self.event.tobytes()).hexdigest()
        return fingerprint(self.cases, sorted(self.targets) if self.targets[1:] else [], content)


class ReferenceTable(Reader[References]):
    spec: RegressionSpec
    is_survival: bool

    def read(self, files: Files, expected: Expected) -> Read[References]:
        table, row_count = self._table(files[0].read_bytes(1 << 31))
        id_column = id_columns(table)[0]
        cases = distinct_ids(table.cells[id_column])
        cells = {
            name: table.cells[place]
            for place, name in enumerate(table.names)
            if place != id_column and plain(name) not in INDEX_NAMES
        }
        if self.is_survival:
            event_column = self.spec.event_column or _event_column(cells)
            time_column = self.spec.time_column or _time_column(cells, event_column)
            targets, limits = [time_column], (0.0, LARGEST)
            event = _events(cases, event_column, _column(cells, event_column))
        else:
            targets = self.spec.targets or [_only_target(cells)]
            limits = self.spec.value_range or (-LARGEST, LARGEST)
            event = np.ones(len(cases), bool)
        if len(set(map(plain, targets))) < len(targets):
            raise ChallengeError("eval_spec.yaml lists a target twice.")
        values = np.array([_numbers(table, cases, name, _column(cells, name), limits) for name in targets])
        return Read(References(tuple(targets), cases, values, event, row_count))

    def _table(self, data: bytes) -> tuple[Columns, int | None]:
        try:
            return read_case_table(data, percent_signs=True), None
        except BadFileError as error:
            if "case ids" not in error.cause:
                raise
            if self.spec.without_ids == "refuse":
                raise ChallengeError(
                    "The ground truth's table has no column of case ids. Call that column `case`. Only if there is "
                    "none, set `without_ids: by_position` in eval_spec.yaml to pair the rows by their order."
                ) from None
        table = numbered_rows(data, self.spec.targets or ())
        if name := _column_of_names(table):
            raise ChallengeError(
                f"The ground truth's column `{name}` could name the cases, which pairing by position would pass over. "
                "Call it `case`, or remove it."
            )
        return table, len(table.row_numbers)

    def unmounted(self) -> References:
        """Without cases, for a table that will be mounted later."""
        targets = tuple(self.spec.targets or ["prediction"])
        return References(targets, [], np.zeros((len(targets), 0)), np.zeros(0, bool))


def _column_of_names(table: Columns) -> str | None:
    """Beside the rows' numbers, one with another text in every row."""
    for name, cells in zip(table.names[1:], table.cells[1:], strict=True):
        if 2 < len(set(cells)) == len(cells) and not shows_numbers(cells):
            return name
    return None


def _names_a_time(name: str) -> bool:
    words = set(words_of(name))
    return bool(words & TIME_WORDS) and not words & {"age", "status"}


def _names_an_event(name: str) -> bool:
    words = set(words_of(name))
    return bool(words & EVENT_WORDS) and not words & (TIME_WORDS | OPPOSITE_WORDS)


def _event_column(cells: _Cells) -> str:
    """Beside a third column, `recurrence` may be a covariate, or the end of another time."""
    fitting = [name for name in cells if plain(name) == "event" or (len(cells) == 2 and _names_an_event(name))]
    return _only(fitting, cells)


def _time_column(cells: _Cells, event_column: str) -> str:
    """Beside other numbers, `pack_years` may be a covariate."""
    numeric = [name for name in cells if plain(name) != plain(event_column) and shows_numbers(cells[name])]
    fitting = [name for name in numeric if plain(name) == "time" or (len(numeric) == 1 and _names_a_time(name))]
    return _only(fitting, cells)


def _only(fitting: Sequence[str], cells: _Cells) -> str:
    if len(fitting) == 1:
        return fitting[0]
    raise ChallengeError(
        "Set `time_column` and `event_column` in eval_spec.yaml, as the ground truth's columns leave them open: "
        f"{excerpt(cells, 12)}. The event's column must have 1 for an event, and 0 for a censored case."
    )


def _only_target(cells: _Cells) -> str:
    if len(cells) == 1:
        return next(iter(cells))
    raise ChallengeError(
        f"List the columns to predict under `targets` in eval_spec.yaml. The ground truth has {excerpt(cells, 12)}. "
        "For times and events, set `mode: survival` in task.yaml, or give `scanjudge init` that --mode."
    )


def _column(cells: _Cells, name: str) -> Sequence[str]:
    for found, column in cells.items():
        if plain(found) == plain(name):
            return column
    fix = f"The columns are {excerpt(cells, 12)}. Rename one, or name it in eval_spec.yaml."
    raise BadFileError("a column is missing", name + did_you_mean(name, cells), fix)


def _numbers(
    table: Columns, cases: Sequence[str], name: str, cells: Sequence[str], limits: tuple[float, float]
) -> Array:
    numbers = numbers_in(cells, table)
    low, high = limits
    if (wrong := np.flatnonzero(~((numbers >= low) & (numbers <= high)))).size:
        row = wrong[0]
        cause = (
            "a value is empty or no number" if np.isnan(numbers[row]) else f"a value is not from {low:g} to {high:g}"
        )
        raise BadFileError(cause, f"{cases[row]} has {cells[row]!r} under {name}", "Correct it, or remove the case.")
    return numbers


def _events(cases: Sequence[str], name: str, cells: Sequence[str]) -> Array:
    meanings = {cell: _EVENTS.get(plain(cell)) for cell in set(cells)}
    events = [meanings[cell] for cell in cells]
    if None in meanings.values():
        row = events.index(None)
        fix = "Write 1 for an event, and 0 for a censored case."
        raise BadFileError("an event is not 0 or 1", f"{cases[row]} has {cells[row]!r} under {name}", fix)
    return np.array(events, bool)
