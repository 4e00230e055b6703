"""What a classification submission must look like: one table, or one JSON value for each case."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, Literal

import numpy as np

from scanjudge.core.errors import BadFileError, Finding, SubmissionError, blame_submission, count, excerpt
from scanjudge.core.limits import Limits
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.io.tables import Columns
from scanjudge.io.text import parse_json
from scanjudge.tasks.classification.json_rows import as_columns, json_rows
from scanjudge.tasks.classification.labels import Scheme, case_column, read_columns
from scanjudge.tasks.classification.predictions import (
    bad_rows,
    case_key,
    columns_instruction,
    match_rows,
    read_values,
    row_fault,
    unused,
)
from scanjudge.tasks.rules import Assignment, Claim, Files, Rules

ALL_CASES = "predictions"  # the one unit of work
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_TABLE_NAMES = ("predictions", "prediction", "submission", "results")
_NAMED_FAULTS = 1000


class ClassificationRules(Rules):
    kind: Literal["classification"] = "classification"
    scheme: Scheme
    cases: list[str]
    needs_probabilities: bool = False

    @cached_property
    def _case_keys(self) -> set[str]:
        return set(map(case_key, self.cases))

    def is_case_value(self, name: str) -> bool:
        path = PurePosixPath(name.casefold())
        is_table = path.stem in (*_TABLE_NAMES, self.id.casefold())
        return path.suffix == ".json" and not is_table and case_key(path.stem) in self._case_keys

    def claims(self, name: str) -> Claim:
        path = PurePosixPath(name.casefold())
        if path.suffix not in (*TABLE_SUFFIXES, ".json"):
            return Claim.NONE
        if path.stem == self.id.casefold() or self.is_case_value(name):
            return Claim.EXACT
        if path.stem in _TABLE_NAMES:
            return Claim.IGNORING_CASE
        return Claim.NONE if path.suffix == ".json" else Claim.LOOSE

    def assign(self, files: Sequence[Source]) -> Assignment:
        strongest = max(self.claims(file.name) for file in files)
        taken = tuple(file for file in files if self.claims(file.name) == strongest)
        if len(taken) > 1 and not all(self.is_case_value(file.name) for file in taken):
            names = excerpt(file.name for file in taken)
            return Assignment(problems=[Finding("", f"task {self.id} got several tables", names, "Keep one.")])
        unread = [file.name for file in files if self.claims(file.name) < strongest]
        notice = Finding("", f"{count(len(unread), 'other table')} went unread", excerpt(unread))
        return Assignment({ALL_CASES: taken}, notices=[notice] if unread else [])

    def case_count(self, assignment: Assignment) -> int:
        return len(self.cases)

    def inspect(self, case: str, files: Files, limits: Limits) -> None:
        """A table has no header to check apart from its content."""

    def verification(self, case: str, files: Files, limits: Limits) -> Job[Any]:
        return self.model_copy(update={"on_missing": "reject"}).reading(files, limits)

    def reading(self, files: Files, limits: Limits) -> Job[Any]:
        key = fingerprint(self.model_dump_json(), [file.name for file in files])
        memory_bytes = (1 << 28) + 400 * len(self.cases) * (len(self.scheme.columns) + 1)
        return Job(read_submission, ALL_CASES, files, self, key, limits=limits, memory_bytes=memory_bytes)

    def instructions(self) -> list[str]:
        outcome = "the worst values" if self.on_missing == "worst" else "the whole submission refused"
        return [
            f"One table of all {count(len(self.cases), 'case')}, named `predictions.csv` or `predictions.json`.",
            columns_instruction(self.scheme),
            *(["This task needs probabilities: classes alone are refused."] if self.needs_probabilities else []),
            f"A missing case or an unusable value gets {outcome}.",
        ]


def _read_table(rules: ClassificationRules, files: Files) -> tuple[Columns, list[Finding]]:
    """With the faults of the files that each hold one case."""
    order = rules.scheme.classes or rules.scheme.labels
    row_bytes = 500 + sum(100 + 4 * len(name) for name in order)  # indented JSON, with room to spare
    if not rules.is_case_value(files[0].name):
        data = files[0].read_bytes((1 << 26) + len(rules.cases) * row_bytes)
        if files[0].name.lower().endswith(".json"):
            return as_columns(json_rows(parse_json(data)), order), []
        return read_columns(data), []
    rows, faults = [], []
    for file in files:
        case = PurePosixPath(file.name).stem
        try:
            rows.append((case, parse_json(file.read_bytes((1 << 16) + row_bytes))))
        except BadFileError as error:
            faults.append(error.about(case))
    if not rows:
        raise SubmissionError(faults)
    return as_columns(rows, order), faults


def read_submission(job: Job[ClassificationRules], _: Runtime) -> Record:
    """`probability[column, case]` is NaN for the cases that failed, which only `on_missing: worst` lets through."""
    rules, scheme = job.plan, job.plan.scheme
    with blame_submission(job.files[0].name if len(job.files) == 1 else ""):
        table, faults = _read_table(rules, job.files)
        values = read_values(table, scheme)
    ids = table.cells[case_column(table.names) or 0]
    places = match_rows(ids, rules.cases)
    times, bad = np.bincount(places[places >= 0], minlength=len(rules.cases)), bad_rows(values, scheme)
    sound, strays = (places >= 0) & ~bad, [ids[row] for row in np.flatnonzero(places < 0)]
    probability = np.full((len(scheme.columns), len(rules.cases)), np.nan)
    probability[:, places[sound]] = values.probability[-len(scheme.columns) :, sound]

    repeated, missing, unusable = map(np.flatnonzero, (times > 1, times == 0, (places >= 0) & bad))
    unreadable, hint = {fault.subject for fault in faults}, f"no case is called {strays[0]!r}" if strays else ""
    for n in repeated[:_NAMED_FAULTS]:
        faults.append(Finding(rules.cases[n], "case is given more than once", fix="Keep one row."))
    for case in (rules.cases[n] for n in missing[:_NAMED_FAULTS] if rules.cases[n] not in unreadable):
        faults.append(Finding(case, "prediction is missing", hint, "Send one row per case, with its id as text."))
    faults += [row_fault(ids[row], row, table, values, scheme) for row in unusable[:_NAMED_FAULTS]]
    if unnamed := sum(max(each.size - _NAMED_FAULTS, 0) for each in (repeated, missing, unusable)):
        faults.append(Finding("", f"{count(unnamed, 'more case')} failed in the same ways"))
    if faults and (rules.on_missing == "reject" or repeated.size or not sound.any()):
        raise SubmissionError(faults)

    classes_only = bool(np.isin(values.probability[:, sound], (0, 1)).all())
    if classes_only and rules.needs_probabilities:
        cause = "the submission holds classes only, and this task needs probabilities"
        raise SubmissionError([Finding("", cause, fix="Send the model's probabilities, without rounding them.")])
    worst = [replace(fault, cause=f"given the worst values: {fault.cause}") for fault in faults]
    notices = [astuple(notice) for notice in (*unused(table, values, strays), *worst)]
    return {"probability": probability, "classes_only": classes_only, "notices": notices}
