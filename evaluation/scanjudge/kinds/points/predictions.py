"""From a participant's files, one for each case or one for all, to the points of every case."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
from pydantic import Field

from scanjudge.contract.places import OneFile, PerCase
from scanjudge.contract.readers.points import SUFFIXES, UNREAD_SUFFIXES, PointList, PointRows
from scanjudge.contract.rules import Claim, Expected, Files, Read, Reader, Rules, distinct
from scanjudge.core.errors import BadFileError, Finding, SubmissionError, blame_submission, count, excerpt
from scanjudge.core.limits import DEFAULT_LIMITS
from scanjudge.core.types import Array
from scanjudge.io.grid import Grid
from scanjudge.io.ids import UNKNOWN, Ids
from scanjudge.io.names import names_output, words
from scanjudge.io.point_files import NoPointsError
from scanjudge.io.source import Source
from scanjudge.kinds.points.cloud import IGNORED, Cloud, label_of_rows, split_class
from scanjudge.kinds.points.rivals import further_coordinates, sheets_with_points

_NAMED_FAULTS = 1000
_EMPTY_ROW = "Give a case without points a row with its id and no coordinates."


class CaseFiles(PerCase):
    """Matches names to cases as for any kind, in each of the formats."""

    template: str = "{case}.json"

    def _stem(self, name: str) -> str:
        return PurePosixPath(name).stem if name.lower().endswith(SUFFIXES) else ""


def _as_if_read(name: str) -> str:
    """The name that a file in an unread format would have as JSON."""
    ending = next((suffix for suffix in UNREAD_SUFFIXES if name.lower().endswith(suffix)), None)
    return f"{name[: -len(ending)]}.json" if ending else name


_CASE_FILES = CaseFiles(template="{case}.json")


class PointFiles(OneFile):
    """Only their content tells a table of all cases from one case's file, so the reader gets them all."""

    names: tuple[str, ...] = ("predictions", "prediction", "submission", "results", "points", "landmarks")
    suffixes: tuple[str, ...] = SUFFIXES

    def claims(self, name: str, rules: Rules) -> Claim:
        if _CASE_FILES.match(name, rules).case:
            return Claim.EXACT
        assert isinstance(rules.reader, Predictions)
        claim, form = super().claims(name, rules), rules.reader.form
        if claim and "case" in (*form.columns, *(form.coordinates or ())):  # the task expects one file for all
            return max(claim, Claim.IGNORING_CASE)
        return Claim.NONE if claim == Claim.LOOSE and not rules.required else claim

    def could_take(self, name: str, rules: Rules) -> bool:
        """A file in an unread format may be the real prediction, but must not enter a task that may be left out."""
        return rules.required and name.lower().endswith(UNREAD_SUFFIXES)

    def name_of_output(self, stem: str, output: str, suffix: str, rules: Rules) -> str:
        assert isinstance(rules.reader, Predictions)
        case = _CASE_FILES.match(stem + suffix, rules).case or stem
        return f"{case}/{PurePosixPath(output).name}" if rules.reader.file_per_class else case + suffix

    def submitted(self, files: Sequence[Source], rules: Rules) -> set[str]:
        assert isinstance(rules.reader, Predictions)
        sent = Sent(rules.reader, rules.ids.cases, [file for file in files if self.claims(file.name, rules)])
        named = {rules.ids.find(text) for file in sent.tables for text in sent.named_in(file)}
        return {*filter(None, named), *map(sent.case_of, sent.case_files)}

    def instruction(self, rules: Rules) -> str:
        assert isinstance(rules.reader, Predictions)
        cases = count(len(rules.cases), "case")
        if rules.reader.file_per_class:
            classes = ", ".join(f"`{name}`" for name in rules.reader.labels)
            return f"One file for each class of each of the {cases}, named `<case>_<class>.json`: {classes}."
        return (
            f"One file for each of the {cases}, named `<case>.json` or `<case>.csv`; or one for all, named "
            f"`predictions.json` or `predictions.csv`, in which each point has its `{rules.reader.column('case')}`."
        )


class Prediction(NamedTuple):
    cloud: Cloud
    failed: Array  # for each case


class Predictions(Reader[Prediction]):
    task: str
    form: PointList
    labels: dict[str, str]  # the classes or landmarks: from a value in the files to its name
    are_landmarks: bool = False
    may_lack_landmarks: bool = False  # a row without coordinates then says that its landmark is not there
    ignored_classes: tuple[str, ...] = ()
    file_per_class: bool = False
    needs_confidence: bool = False
    needs_probability: bool = False  # a confidence from 0 to 1
    knows_all_cases: bool = True
    left_out: tuple[str, ...] = Field(default=(), exclude=True)  # by `--cases`

    def column(self, role: str) -> str:
        return self.form.columns.get(role, "name" if role == "landmark" else role)

    def read(self, files: Files, expected: Expected) -> Read[Prediction]:
        return Sent(self, expected.cases, files).prediction(expected.tolerant)

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        lines = self.form.instructions(grids)
        names = ", ".join(f"`{name}`" for name in self.labels)
        if self.are_landmarks:
            lines.append(f"Each case needs each landmark once, with its `{self.column('landmark')}`: {names}.")
            return lines + (["Give one that is not in the image no coordinates."] if self.may_lack_landmarks else [])
        if self.labels and len(self.labels) + len(self.ignored_classes) > 1 and not self.file_per_class:
            lines.append(f"Each point has a `{self.column('class')}`, one of: {names}.")
        if self.ignored_classes:
            lines.append(f"Points of these classes are not scored: {', '.join(self.ignored_classes)}.")
        if self.needs_confidence:
            lines.append(f"Each point has a `{self.form.columns.get('confidence', 'probability')}`, from 0 to 1.")
        return [*lines, "A case without points has an empty list, or just a header. A file for all cases may omit it."]

    def memory_bytes(self, expected: Expected) -> int:
        return 1 << 29


@dataclass(frozen=True)
class Sent:
    """One reading of the files: a single table of all cases, or the cases' own files."""

    reader: Predictions
    cases: Sequence[str]
    files: Sequence[Source]
    faults: list[Finding] = field(default_factory=list)  # each of one case, which fails
    notices: list[Finding] = field(default_factory=list)

    @cached_property
    def _rules(self) -> Rules:
        reader = self.reader
        cases, left_out = list(self.cases), list(reader.left_out)
        return Rules(id=reader.task, kind="", reader=reader, place=_CASE_FILES, cases=cases, left_out=left_out)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {case: place for place, case in enumerate(self.cases)}

    @cached_property
    def _content(self) -> dict[Source, PointRows | BadFileError]:
        content: dict[Source, PointRows | BadFileError] = {}
        for file in self.files:
            try:
                content[file] = self.reader.form.rows(file)
            except BadFileError as error:
                content[file] = error
        return content

    def _rows(self, file: Source) -> PointRows:
        if isinstance(rows := self._content[file], BadFileError):
            raise rows
        return rows

    def case_of(self, file: Source) -> str:
        return _CASE_FILES.match(file.name, self._rules).case

    def named_in(self, file: Source) -> list[str]:
        rows = self._content[file]
        return rows.texts["case"].distinct if isinstance(rows, PointRows) and "case" in rows.texts else []

    @cached_property
    def tables(self) -> list[Source]:
        """The files that name their points' cases, unless that only repeats their own name."""

        def is_table(file: Source) -> bool:
            found, named = _CASE_FILES.match(file.name, self._rules), self.named_in(file)
            if not found.case:
                return bool(named)
            return len(named) > 1 or (not found.claim and any(self._ids.find(text) != found.case for text in named))

        return [file for file in self.files if is_table(file)]

    @cached_property
    def case_files(self) -> list[Source]:
        """Not a note that merely has a case in its name or folder."""
        tables = set(self.tables)
        matches = {file: _CASE_FILES.match(file.name, self._rules) for file in self.files if file not in tables}
        is_note = {file: isinstance(self._content[file], NoPointsError) for file in matches}
        return [file for file, found in matches.items() if found.case and (found.claim or not is_note[file])]

    @cached_property
    def _ids(self) -> Ids:
        return Ids([*self.cases, *self.reader.left_out])

    def prediction(self, tolerant: bool) -> Read[Prediction]:
        used = {*self.tables, *self.case_files}
        others = [file for file in self.files if file not in used]
        self._require_no_lost_points(others)
        if used:
            self._require_one(
                [min(file.name for file in used), *(file.name for file in others if self._is_rival(file))]
            )
        others = [file for file in others if file.name.lower().endswith(SUFFIXES)]
        if self.case_files:
            of_cases = [f"{self.case_files[0].name} and the other cases' files"]
            self._require_one([*(file.name for file in self.tables), *of_cases])
            clouds = self._of_case_files()
        else:
            tables = distinct(self.tables) or [self._only_empty_table(others)]
            self._require_one([file.name for file in tables])
            others = [file for file in others if file not in tables]
            with blame_submission(tables[0].name):
                clouds = [self._of_table(tables[0])]
        if others:
            cause = f"{count(len(others), 'file')} matched no case and went unscored"
            self.notices.append(Finding.general(cause, excerpt(file.name for file in others)))
        cloud = Cloud.joined(clouds, 3 if "z" in (self.reader.form.coordinates or ()) else 2)
        if self.reader.are_landmarks:
            self._check_landmarks(cloud)
            cloud = cloud[~np.isnan(cloud.coordinates[:, 0])]
        failed = np.zeros(len(self.cases), bool)
        failed[[self._places[fault.subject] for fault in self.faults]] = True
        faults = self.faults[:_NAMED_FAULTS]
        if faults and (not tolerant or failed.all()):
            raise SubmissionError(faults)
        worst = [replace(fault, cause=f"given the worst values: {fault.cause}") for fault in faults]
        return Read(Prediction(cloud[~failed[cloud.case]], failed), [*self.notices, *worst])

    def _require_one(self, readings: Sequence[str]) -> None:
        if len(readings) > 1:
            cause = f"task {self.reader.task} got several sets of points"
            raise SubmissionError([Finding.general(cause, excerpt(readings), "Keep one.")])

    def _is_named(self, file: Source) -> bool:
        """As a prediction, or after the task."""
        name = _as_if_read(file.name)
        stem = PurePosixPath(name).stem.casefold()
        has_word = any(word.startswith(("pred", "submission")) for word in words(stem))
        return has_word or names_output(stem) or PointFiles().fits(name) or stem == self.reader.task.casefold()

    def _is_rival(self, file: Source) -> bool:
        """Whether an unscored file may be the real prediction, beside a copy of the truth."""
        rows, found = self._content[file], _CASE_FILES.match(_as_if_read(file.name), self._rules)
        if isinstance(rows, PointRows):  # beside the cases' files, it is an unknown case's
            return self._is_named(file) or not self.case_files or "case" in rows.texts
        return self._is_named(file) or bool(found.claim or sheets_with_points(file, self._ids, bool(found.case)))

    def _require_no_lost_points(self, others: Sequence[Source]) -> None:
        """A file that cannot be read may be the prediction, and so may one whose points have no case."""
        for file in others:
            rows, is_named = self._content[file], self._is_named(file)
            if isinstance(rows, BadFileError):
                if not isinstance(rows, NoPointsError) or (is_named and not self.case_files and not self.tables):
                    raise SubmissionError([rows.about(file.name)])
            elif rows.is_point.any() and (is_named or not self.case_files):
                fix = f"Name the file after its case, or give each point its `{self.reader.column('case')}`."
                raise SubmissionError([Finding(file.name, "the points belong to no case", fix=fix)])
            elif rows.is_point.any() and not self.reader.knows_all_cases:
                raise SubmissionError([_unknown_cases([file.name]).about("")])

    def _only_empty_table(self, others: Sequence[Source]) -> Source:
        readable = [file for file in others if isinstance(self._content[file], PointRows)]
        if not readable:
            raise SubmissionError(
                [rows.about(file.name) for file, rows in self._content.items() if isinstance(rows, BadFileError)]
            )
        return readable[0]

    def _of_table(self, file: Source) -> Cloud:
        rows, named = self._rows(file), self.named_in(file)
        if file.name.lower().endswith(".xlsx") and sheets_with_points(file, self._ids) > rows.is_point.any():
            raise BadFileError("workbook has several sheets of points", fix="Keep one.")
        places = self._ids.places(named)
        unnamed = sorted(set(self.cases).difference(self._ids.cases[place] for place in places if place != UNKNOWN))
        if "" in named:
            raise BadFileError("a point has no case", fix="Give every row its case's id.")
        times = Counter(place for place in places if place != UNKNOWN)
        if twice := [text for text, place in zip(named, places, strict=True) if times[place] > 1]:
            raise BadFileError("one case is spelt in several ways", excerpt(twice), "Spell each id alike throughout.")
        if strays := [text for text, place in zip(named, places, strict=True) if place == UNKNOWN]:
            if not self.reader.knows_all_cases:
                raise _unknown_cases(strays)
            if unnamed:
                detail = f"unknown: {excerpt(strays, 4)}; without rows: {excerpt(unnamed, 4)}"
                raise BadFileError(
                    "some ids are unknown while cases have no rows", detail, f"Correct them. {_EMPTY_ROW}"
                )
            cause = f"the rows of {count(len(strays), 'unknown case')} went unscored"
            self.notices.append(Finding.general(cause, excerpt(strays)))
        if unnamed and not self.reader.are_landmarks:
            cause = f"the file has no row for {count(len(unnamed), 'case')}, so no point was found there"
            self.notices.append(Finding.general(cause, excerpt(unnamed)))
        scored = [place if 0 <= place < len(self.cases) else IGNORED for place in places]
        case = rows.texts["case"].mapped(scored) if named else np.full(len(rows.coordinates), IGNORED)
        self._note_unused([rows])
        return self._cloud(rows, case)

    def _of_case_files(self) -> list[Cloud]:
        clouds, read = [], []
        for label, files in self._by_class().items():
            assignment = _CASE_FILES.assign(files, self._rules, DEFAULT_LIMITS)
            if assignment.problems:
                raise SubmissionError(assignment.problems)
            fix = "Send a file for each case, with an empty list or just a header if it has no points."
            of_class = "" if label is None else f"of the class {list(self.reader.labels)[label]}"
            self.faults.extend(Finding(case, "prediction is missing", of_class, fix) for case in assignment.failed)
            self.notices.extend(notice for notice in assignment.notices if label is None or not notice.subject)
            for case, (file,) in assignment.cases.items():
                try:
                    rows = self._rows(file)
                    if any(self._ids.find(text) != case for text in self.named_in(file)):
                        raise BadFileError("the file's name and its points give different cases", fix="Correct one.")
                    clouds.append(self._cloud(rows, np.full(len(rows.coordinates), self._places[case]), label))
                    read.append(rows)
                except BadFileError as error:
                    self.faults.append(replace(error.about(case), detail=f"{file.name}: {error.detail}".rstrip(": ")))
        self._note_unused(read)
        return clouds

    def _by_class(self) -> Mapping[int | None, Sequence[Source]]:
        files = [file for file in self.case_files if self.case_of(file) in self._places]
        if not self.reader.file_per_class:
            return {None: files}
        label_of = {file: split_class(file.name, self.reader.labels)[1] for file in files}
        if unclear := [file.name for file in files if label_of[file] == IGNORED]:
            fix = f"End it with one of: {excerpt(self.reader.labels, 20)}."
            raise SubmissionError([Finding(name, "the file's name has no class", fix=fix) for name in unclear])
        return {label: [file for file in files if label_of[file] == label] for label in range(len(self.reader.labels))}

    def _cloud(self, rows: PointRows, case: Array, class_of_file: int | None = None) -> Cloud:
        reader = self.reader
        if "x" not in reader.form.columns and (further := further_coordinates(rows.unused)):
            raise BadFileError("further columns could hold the coordinates", excerpt(further), "Keep one x and one y.")
        if class_of_file is None:
            role = "landmark" if reader.are_landmarks else "class"
            label = label_of_rows(rows, role, reader.labels, reader.ignored_classes)
        else:
            label = np.full(len(case), class_of_file)
        kept = (rows.is_point | reader.may_lack_landmarks) & (case != IGNORED) & (label >= 0)
        confidence = rows.values.get("confidence", np.full(len(case), np.nan))
        if reader.needs_confidence and (faulty := np.flatnonzero(kept & np.isnan(confidence))).size:
            fix = f"Give each point a `{reader.form.columns.get('confidence', 'probability')}`."
            raise BadFileError("a point has no confidence, which this task needs", rows.sheet.where(faulty[0]), fix)
        if reader.needs_probability and (faulty := np.flatnonzero(kept & (np.abs(confidence - 0.5) > 0.5))).size:
            fix = "Send probabilities, not logits."
            raise BadFileError("a confidence is not from 0 to 1", rows.sheet.where(faulty[0]), fix)
        return Cloud(case, label, np.nan_to_num(confidence, nan=1), rows.coordinates)[kept]

    def _note_unused(self, read: Sequence[PointRows]) -> None:
        if unused := sorted({name for rows in read for name in rows.unused}):
            self.notices.append(Finding.general(f"{count(len(unused), 'column')} went unused", excerpt(unused)))

    def _check_landmarks(self, cloud: Cloud) -> None:
        """Each case needs them all, as which of them its reference has is part of the answers."""
        names = np.array(list(self.reader.labels))
        times = cloud.counts(len(self.cases), len(names))
        if (doubled := np.flatnonzero((times > 1).any(axis=1))[:_NAMED_FAULTS]).size:
            cause = "a landmark is given twice"
            raise SubmissionError(
                [Finding(self.cases[n], cause, excerpt(names[times[n] > 1]), "Keep one.") for n in doubled]
            )
        failed = {fault.subject for fault in self.faults}
        fix = "Give every landmark of every case. If the task has a `worst_error`, one may have empty coordinates."
        for n in np.flatnonzero((times == 0).any(axis=1)).tolist():
            if self.cases[n] not in failed:
                cause = "a landmark is missing" if times[n].any() else "prediction is missing"
                detail = excerpt(names[times[n] == 0]) if times[n].any() else ""
                self.faults.append(Finding(self.cases[n], cause, detail, fix))


def _unknown_cases(names: Sequence[str]) -> BadFileError:
    fix = "Correct the ids. If such a case has no marked point, the organiser must list it in manifest_test.json."
    return BadFileError("points belong to cases that the task does not list", excerpt(names), fix)
