"""From a participant's files to one probability per column and case, with every fault named by its case."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from scanjudge.core.errors import BadFileError, Finding, SubmissionError, blame_submission, count, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.core.types import Array, Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.io.case_tables import id_columns, read_case_table
from scanjudge.io.ids import UNKNOWN, Ids, folded
from scanjudge.io.tables import Columns, most_cells, read_table
from scanjudge.io.text import parse_json
from scanjudge.tasks.classification.columns import ROUNDING, Values, could_predict, read_values
from scanjudge.tasks.classification.expected import ExpectedTable
from scanjudge.tasks.classification.json_rows import as_columns, json_rows
from scanjudge.tasks.classification.labels import Scheme
from scanjudge.tasks.rules import Claim, Files

_NAMED_FAULTS = 1000
_MOST_FURTHER_COLUMNS = 1000
_SAMPLE_ROWS = 20


@dataclass(frozen=True)
class _Matched:
    """The rows of a table that name a case."""

    table: Columns
    id_column: int
    places: Array  # of each row among the cases
    strays: list[str]
    faults: list[Finding]  # of the files that each hold one case


def read_submission(job: Job[ExpectedTable], _: Runtime) -> Record:
    """`probability[column, case]` is NaN for the cases that failed, which only `on_missing: worst` lets through."""
    rules = job.plan
    of_cases = tuple(file for file in job.files if rules.is_case_value(file.name))
    tables: list[Files] = [(file,) for file in job.files if not rules.is_case_value(file.name)]
    tables = [of_cases, *tables] if of_cases else tables
    if len(tables) == 1:
        return _record(rules, tables[0])

    # A table that is named as a prediction is one, however faulty.
    candidates = [files for files in tables if rules.claims(files[0].name) > Claim.LOOSE or _predicts(rules, files)]
    chosen, *others = candidates or tables[:1]
    if others and not _say_the_same(rules, candidates):
        names = excerpt(files[0].name for files in candidates)
        raise SubmissionError([Finding("", f"task {rules.id} got several tables", names, "Keep one.")])
    record = _record(rules, chosen)
    unread = [files[0].name for files in tables if files is not chosen]
    cause = f"{count(len(unread), 'other table')} held no other prediction and went unscored"
    return {**record, "notices": [astuple(Finding("", cause, excerpt(unread))), *record["notices"]]}


def _predicts(rules: ExpectedTable, files: Files) -> bool:
    try:
        return _holds_prediction(rules, _read_table(rules, files)[0])
    except BadFileError:
        return _mentions_cases(rules, files)


def _holds_prediction(rules: ExpectedTable, table: Columns) -> bool:
    """Whether a table has rows for the cases, and a column that could be their prediction."""
    id_column, places = _ids_of(table, rules.ids)
    rows = np.flatnonzero(places != UNKNOWN).tolist()
    return bool(rows) and could_predict(table.of_rows(rows), id_column, rules.scheme)


def _mentions_cases(rules: ExpectedTable, files: Files) -> bool:
    """A prediction without a header must not give way to a table of true labels."""
    with suppress(BadFileError):
        rows = islice(read_table(files[0].read_bytes(_most_bytes(rules))).rows(), _SAMPLE_ROWS)
        return any(rules.ids.find(cell) for row in rows for cell in row.cells[:2])
    return False


def _row_bytes(rules: ExpectedTable) -> int:
    """Of indented JSON, with room to spare."""
    return 500 + sum(100 + 4 * len(name) for name in rules.scheme.classes or rules.scheme.labels)


def _most_bytes(rules: ExpectedTable) -> int:
    return (1 << 26) + len(rules.cases) * _row_bytes(rules)


def _say_the_same(rules: ExpectedTable, tables: Sequence[Files]) -> bool:
    with suppress(SubmissionError):
        first = _record(rules, tables[0])["probability"]
        return all(np.array_equal(first, _record(rules, files)["probability"], equal_nan=True) for files in tables[1:])
    return False


def _read_table(rules: ExpectedTable, files: Files) -> tuple[Columns, list[Finding]]:
    order = rules.scheme.classes or rules.scheme.labels
    most_columns = 2 * len(order) + _MOST_FURTHER_COLUMNS
    if not rules.is_case_value(files[0].name):
        data = files[0].read_bytes(_most_bytes(rules))
        if files[0].name.lower().endswith(".json"):
            return as_columns(json_rows(parse_json(data), rules.ids), order, most_columns, most_cells(len(data))), []
        return read_case_table(data, most_columns, partial(_holds_prediction, rules)), []
    rows, faults = [], []
    row_bytes = _row_bytes(rules)
    for file in files:
        case = rules.ids.find(file.name[: -len(".json")]) or file.name
        try:
            rows.append((case, parse_json(file.read_bytes((1 << 16) + row_bytes))))
        except BadFileError as error:
            faults.append(error.about(case))
    if not rows:
        raise SubmissionError(faults)
    return as_columns(rows, order, most_columns, most_cells(len(files) * row_bytes)), faults


def _match(rules: ExpectedTable, files: Files) -> _Matched:
    table, faults = _read_table(rules, files)
    id_column, places = _ids_of(table, rules.ids)
    strays = [table.cells[id_column][row] for row in np.flatnonzero(places == UNKNOWN)]
    if strays:
        _require_no_second_rows(strays, rules.ids)
        rows = np.flatnonzero(places != UNKNOWN)
        table, places = table.of_rows(rows.tolist()), places[rows]
    return _Matched(table, id_column, places, strays, faults)


def _require_no_second_rows(strays: Sequence[str], ids: Ids) -> None:
    """Beside c1, c1_pred may be the prediction. Beside test_1, train_1 is another case."""
    placed = ((stray, place) for stray, place in zip(strays, ids.places(strays), strict=True) if place != UNKNOWN)
    if marked := [stray for stray, place in placed if folded(ids.cases[place]) in folded(stray)]:
        raise BadFileError("table has a second set of rows for the cases", excerpt(marked), "Keep one.")


def _ids_of(table: Columns, ids: Ids) -> tuple[int, Array]:
    """The column that names the cases, and each row's place among them."""
    places = {column: np.array(ids.places(table.cells[column]), int) for column in id_columns(table)}
    best = max(places, key=lambda column: np.count_nonzero(places[column] != UNKNOWN))
    for column, other in places.items():
        if ((other != UNKNOWN) & (other != places[best])).any():
            detail = f"{table.names[best]!r} and {table.names[column]!r}"
            raise BadFileError("two columns could hold the case ids", detail, "Keep one.")
    return best, places[best]


def _record(rules: ExpectedTable, files: Files) -> Record:
    scheme = rules.scheme
    with blame_submission(files[0].name if len(files) == 1 else ""):
        matched = _match(rules, files)
        values = read_values(matched.table, matched.id_column, scheme)
    sound = ~_bad_rows(values, scheme)
    probability = np.full((len(scheme.columns), len(rules.cases)), np.nan)
    probability[:, matched.places[sound]] = values.probability[-len(scheme.columns) :, sound]

    times = np.bincount(matched.places, minlength=len(rules.cases))
    faults = _faults(rules, matched, values, times, np.flatnonzero(~sound))
    if faults and (rules.on_missing == "reject" or (times > 1).any() or not sound.any()):
        raise SubmissionError(faults)
    classes_only = bool(np.isin(values.probability[:, sound], (0, 1)).all())
    if classes_only and rules.needs_probabilities:
        cause = "the submission holds classes only, and this task needs probabilities for its AUROC, AP, Brier or ECE"
        raise SubmissionError([Finding("", cause, fix="Send the model's probabilities, without rounding them.")])
    worst = [replace(fault, cause=f"given the worst values: {fault.cause}") for fault in faults]
    notices = [astuple(notice) for notice in (*_unused(matched, values), *worst)]
    return {"probability": probability, "classes_only": classes_only, "notices": notices}


def _bad_rows(values: Values, scheme: Scheme) -> Array:
    bad = np.isnan(values.probability).any(axis=0)
    if len(values.probability) == len(scheme.classes):
        bad |= np.abs(values.probability.sum(axis=0) - 1) > min(ROUNDING * len(scheme.classes), 0.1)
    return np.asarray(bad)


def _faults(rules: ExpectedTable, matched: _Matched, values: Values, times: Array, unusable: Array) -> list[Finding]:
    """`times` counts each case's rows, and `unusable` lists the rows with a faulty value."""
    faults = list(matched.faults)
    unreadable = {fault.subject for fault in faults}
    repeated, missing = np.flatnonzero(times > 1), np.flatnonzero(times == 0)
    hint = f"no case is called {matched.strays[0]!r}" if matched.strays else ""
    for n in repeated[:_NAMED_FAULTS]:
        faults.append(Finding(rules.cases[n], "case is given more than once", fix="Keep one row."))
    for case in (rules.cases[n] for n in missing[:_NAMED_FAULTS] if rules.cases[n] not in unreadable):
        faults.append(Finding(case, "prediction is missing", hint, "Send one row per case, with its id as text."))
    faults += [_row_fault(row, matched, values, rules.scheme) for row in unusable[:_NAMED_FAULTS]]
    if unnamed := sum(max(each.size - _NAMED_FAULTS, 0) for each in (repeated, missing, unusable)):
        faults.append(Finding("", f"{count(unnamed, 'more case')} failed in the same ways"))
    return faults


def _row_fault(row: int, matched: _Matched, values: Values, scheme: Scheme) -> Finding:
    table = matched.table
    case = table.cells[matched.id_column][row]
    columns = np.flatnonzero(np.isnan(values.probability[:, row]))
    if not columns.size:
        total = f"they add up to {values.probability[:, row].sum():.4g}"
        return Finding(case, "the classes' probabilities do not add up to 1", total, "Apply a softmax.")
    column = values.used[columns[0]]
    cell = table.cells[column][row][:40]
    if values.of_classes:
        detail = f"{cell!r}{did_you_mean(cell, scheme.classes)}"
        return Finding(case, "class is unknown", detail, f"The classes are {excerpt(scheme.classes, 20)}.")
    detail = f"{table.names[column]} is {repr(cell) if cell else 'empty'}"
    return Finding(case, "probability is missing, NaN or not from 0 to 1", detail, "Send probabilities, not logits.")


def _unused(matched: _Matched, values: Values) -> list[Finding]:
    """Notices about the rows and columns that played no part."""
    used, strays = {matched.id_column, *values.used}, matched.strays
    notices = []
    if columns := [name for n, name in enumerate(matched.table.names) if name and n not in used]:
        notices.append(Finding("", f"{count(len(columns), 'column')} went unused", excerpt(columns)))
    if strays:
        notices.append(Finding("", f"{count(len(strays), 'row')} matched no case and went unscored", excerpt(strays)))
    return notices
