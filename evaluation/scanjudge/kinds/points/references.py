"""The ground truth of a points task: a file for each case, or one for all."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple, Self

import numpy as np

from scanjudge.contract.readers.points import (
    AXES,
    NO_COLUMN,
    SPACINGS,
    SUFFIXES,
    UNREAD_FIX,
    UNREAD_SUFFIXES,
    PointList,
    PointRows,
)
from scanjudge.contract.rules import ALL_CASES, Files
from scanjudge.core.errors import (
    BadFileError,
    ChallengeError,
    Finding,
    GroundTruthError,
    blame_ground_truth,
    count,
    excerpt,
)
from scanjudge.core.schema import did_you_mean
from scanjudge.core.types import Array
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.places import may_be_table
from scanjudge.ground_truth.task_files import MANIFEST_FILE
from scanjudge.io.folders import list_files
from scanjudge.io.ids import Ids, case_id
from scanjudge.io.point_files import Labels, NoPointsError
from scanjudge.io.source import Source
from scanjudge.io.tables import plain
from scanjudge.kinds.points.cloud import IGNORED, Cloud, label_of_rows, split_class
from scanjudge.kinds.points.doubts import TRUTHS, placeholders, possible_axes, possible_classes
from scanjudge.kinds.points.predictions import PointFiles
from scanjudge.kinds.points.rivals import sheets_with_points
from scanjudge.kinds.points.spec import DETECTION, LABEL_ROLES, LANDMARKS, REFERENCE, PointsSpec
from scanjudge.kinds.points.units import (
    Scale,
    area_mm2,
    areas,
    radii,
    require_radii_beyond_rounding,
    spacing_mm,
    stated_spacing_mm,
)

_EMPTY_CASES = f"List all cases in {MANIFEST_FILE}, or give each such case a row without coordinates."


def reference_names(folder: TaskFolder) -> dict[str, str]:
    """Each file that may hold points, with the case that it would be."""
    if layout := folder.stated_layout:
        found = [folder.root.matching(layout.label, suffix) for suffix in SUFFIXES]
        cases = {name: case for of_suffix in found for case, names in of_suffix.items() for name in names}
    else:
        cases = {name: PurePosixPath(name).stem for name in list_files(folder.data)}
    return {name: case for name, case in cases.items() if may_be_table(name)}


class ReferenceFiles(PointFiles):
    def find(self, folder: TaskFolder, cases: Sequence[str] | None) -> dict[str, Files]:
        files = tuple(Source(name, folder.data / name) for name in reference_names(folder))
        return {ALL_CASES: files} if files else {}


@dataclass(frozen=True)
class References:
    """`cloud` has the files' coordinates, and radii in the unit that `steps` turns those into."""

    mode: str
    coordinates: tuple[str, ...]
    labels: Mapping[str, str]  # the classes or landmarks: from a value in the files to its name
    scale: Scale
    cases: Sequence[str]
    cloud: Cloud
    neutral: Cloud  # need not be found, and excuse the false points within their radius
    steps: Array  # (case, axis): the length of one unit of a coordinate
    area_mm2: Array  # of each case; NaN if it is not needed
    knows_all_cases: bool  # a table of points alone cannot name a case without any
    notices: Sequence[Finding] = ()

    @property
    def axes(self) -> int:
        return 3 if "z" in self.coordinates else 2

    def only(self, cases: Sequence[str]) -> Self:
        places = {case: place for place, case in enumerate(self.cases)}
        picks = np.array([places[case] for case in cases], int)
        of_points = replace(self, cloud=self.cloud.among(picks), neutral=self.neutral.among(picks))
        return replace(of_points, cases=cases, steps=self.steps[picks], area_mm2=self.area_mm2[picks])

    def measured(self, cloud: Cloud) -> Array:
        """The coordinates of either side, in the unit of distances."""
        coordinates: Array = cloud.coordinates * self.steps[cloud.case]
        return coordinates

    def digest(self) -> str:
        cloud = Cloud.joined([self.cloud, replace(self.neutral, value=-self.neutral.value)], self.axes)
        rows = np.column_stack([cloud.case, cloud.label, cloud.value, self.measured(cloud)]) + 0.0
        content = [repr(list(self.cases)).encode(), rows[np.lexsort(rows.T)].tobytes(), self.area_mm2.tobytes()]
        return hashlib.sha256(b"".join(content)).hexdigest()[:16]


class _File(NamedTuple):
    name: str
    rows: PointRows
    cases: Labels  # may have cases without a row
    label: int  # the class in its name, under `file_per_class`


@dataclass(frozen=True)
class Reading:
    """What the settings leave open, the files decide: the mode, the axes, and the classes or landmarks."""

    folder: TaskFolder
    spec: PointsSpec
    stated_mode: str | None
    needs_area: bool

    @property
    def _is_draft(self) -> bool:
        """`init` is about to write the settings, with gaps for what is unclear."""
        return self.spec.unit is None

    @cached_property
    def reader(self) -> PointList:
        spec = self.spec
        roles = ["case", "neutral"]
        roles += [role for mode, role in LABEL_ROLES.items() if self.stated_mode in (None, mode)]
        roles += ["radius", "diameter"] if spec.radius == REFERENCE else []
        roles += SPACINGS if spec.spacing_mm else ()
        roles += ["area"] if self.needs_area else []
        places = tuple(spec.coordinates) if spec.coordinates else None
        return PointList(unit=spec.unit, coordinates=places, roles=tuple(roles), columns=spec.columns)

    @cached_property
    def _files(self) -> list[_File]:
        files, others = [], {}
        for name, case in reference_names(self.folder).items():
            with blame_ground_truth(name):
                try:
                    files.append(self._file(name, case))
                except NoPointsError as error:
                    others[name] = error
        # Beside a table of all cases, such a file is a note. Among the cases' files it may be a lost case.
        suffixes = {PurePosixPath(file.name).suffix for file in files if "case" not in file.rows.texts}
        for name, fault in others.items():
            if not files or PurePosixPath(name).suffix in suffixes:
                raise GroundTruthError(fault.about(name))
        if not files:
            self._require_no_unread_points()
        tables = [file.name for file in files if len(file.cases.distinct) > 1]
        if tables and len(files) > 1 and not (self.spec.file_per_class or self.folder.stated_layout):
            raise ChallengeError(
                f"Task {self.folder.id} has points in several files, though {excerpt(tables, 3)} has several cases. "
                "Keep one, or merge them. Give findings that need not be found a 1 in a column `neutral`."
            )
        times = Counter((case, file.label) for file in files for case in set(file.cases.distinct))
        if twice := [case for (case, _), number in times.items() if number > 1]:
            names = excerpt(file.name for file in files if twice[0] in file.cases.distinct)
            fix = "Keep one, or name each case's file with `layout` in task.yaml, as in '{case}/cells.json'."
            raise GroundTruthError(Finding(twice[0], "a case has its points in several files", names, fix))
        return files

    def _require_no_unread_points(self) -> None:
        for name in list_files(self.folder.data):
            file = Source(name, self.folder.data / name)
            if name.lower().endswith(UNREAD_SUFFIXES) and sheets_with_points(file, Ids([]), is_of_a_case=True):
                raise GroundTruthError(Finding(name, "points are not read from files with this ending", fix=UNREAD_FIX))

    def _file(self, name: str, case: str) -> _File:
        rows, label = self.reader.rows(Source(name, self.folder.data / name)), IGNORED
        if self.spec.file_per_class:
            before, label = split_class(name, self.spec.classes or {})
            if label == IGNORED:
                raise BadFileError("a file's name ends in none of `classes`", fix="Name it <case>_<class>.")
            case = case if self.folder.stated_layout else before.partition("/")[0]
        if (column := rows.texts.get("case")) is None:
            return _File(name, rows, Labels([case_id(case)], np.zeros(len(rows.coordinates), int)), label)
        cases = list(map(case_id, column.distinct))
        if "" in cases:
            raise BadFileError("a point has no case", rows.sheet.where(int(np.argmax(column.codes == cases.index("")))))
        if not rows.sheet.lists_cases and self.folder.listed_cases is None:
            _require_no_notes(cases, set(column.codes[rows.is_point].tolist()))
        if "num_images" in rows.sheet.fields:
            cases += _unnamed_images(cases, rows.sheet.fields["num_images"])
        return _File(name, rows, Labels(cases or [case_id(case)], column.codes), label)

    def _texts(self, role: str) -> list[str]:
        """The distinct ones of the points, in an order that the answers do not decide."""
        columns = [(column, file.rows.is_point) for file in self._files if (column := file.rows.texts.get(role))]
        texts = {column.distinct[code] for column, is_point in columns for code in np.unique(column.codes[is_point])}
        by_plain = {plain(text): text for text in sorted(texts - {""})}
        return sorted(by_plain.values(), key=lambda text: (re.sub(r"\d+", lambda n: n[0].zfill(20), plain(text)), text))

    def _mode(self) -> str:
        """Landmarks, if every case has each name exactly once."""
        if self.stated_mode:
            return self.stated_mode
        names = self._texts("landmark")
        cases = {case for file in self._files for case in file.cases.distinct}
        points = sum(int(file.rows.is_point.sum()) for file in self._files)
        return LANDMARKS if len(names) > 1 and len(cases) > 1 and points == len(names) * len(cases) else DETECTION

    def _coordinates(self) -> tuple[str, ...]:
        if self.spec.coordinates:
            return tuple(self.spec.coordinates)
        points = [file.rows.coordinates[file.rows.is_point] for file in self._files if file.rows.is_point.any()]
        if {each.shape[1] for each in points} <= {2}:
            column = next((name for file in self._files for name in possible_axes(file.rows)), None)
            if column and not self._is_draft:
                raise ChallengeError(
                    f"The points of task {self.folder.id} have the column `{column}`, which could be a third axis. "
                    f"In eval_spec.yaml, state `columns: {{z: {column}}}` or `coordinates: [x, y]`."
                )
            return () if column else AXES[:2]
        if {each.shape[1] for each in points} == {3} and np.ptp(np.concatenate(points)[:, 2]):
            return AXES
        if self._is_draft:
            return ()
        raise ChallengeError(
            f"The points of task {self.folder.id} could be 2D or 3D: some lack z, or all have the same. "
            "In eval_spec.yaml, state `coordinates: [x, y, unused]` or `coordinates: [x, y, z]`."
        )

    def _labels(self, mode: str) -> dict[str, str]:
        spec = self.spec
        if mode == LANDMARKS:
            if not (names := spec.landmarks or self._texts("landmark")) and self._files:
                raise ChallengeError(
                    f"The landmarks of task {self.folder.id} have no names. Add the column `landmark`, or name another "
                    "in eval_spec.yaml, as `columns: {landmark: id}`. A column without a header is called ''."
                )
            return dict(zip(names, names, strict=True))
        if spec.classes is not None:
            return spec.classes
        ignored = set(map(plain, spec.ignored_classes))
        names = [name for name in self._texts("class") if plain(name) not in ignored]
        if not names and "class" not in spec.columns and not self._is_draft:
            possible = [name for file in self._files for name in possible_classes(file.rows, file.cases)]
            if possible:
                column, *others = dict.fromkeys(possible)
                also = f", as could {excerpt(others)}" if others else ""
                raise ChallengeError(
                    f"The points of task {self.folder.id} have the column `{column}`, which could be classes{also}. "
                    f"In eval_spec.yaml, state `columns: {{class: {column}}}` or `classes: []`. If it names the "
                    f"cases, state `columns: {{case: {column}}}`. For landmarks, set `mode: landmarks` in task.yaml."
                )
        return dict(zip(names, names, strict=True))

    def _cases(self) -> tuple[list[str], list[Finding]]:
        """A case list also names the cases that a table has no row for."""
        found = sorted({case for file in self._files for case in file.cases.distinct})
        ids, is_table = Ids(found), any("case" in file.rows.texts for file in self._files)
        listed = [case for cases in (self.folder.splits or {}).values() for case in cases]
        cases = self.folder.select_cases(found, [case for case in listed if is_table and not ids.find(case)])
        if left_out := set(found).difference(map(ids.find, listed)) if listed else ():
            cause = f"{count(len(left_out), 'reference')} in task {self.folder.id} left out: not in {MANIFEST_FILE}"
            if len(left_out) == len(found):
                raise ChallengeError(f"{MANIFEST_FILE} of task {self.folder.id} lists none of the cases with points.")
            return cases, [Finding.general(cause)]
        return cases, []

    def _knows_all_cases(self) -> bool:
        def is_whole(file: _File) -> bool:
            is_of_one_case = "case" not in file.rows.texts or len(file.cases.distinct) == 1 < len(self._files)
            lists_cases = file.rows.sheet.lists_cases or "num_images" in file.rows.sheet.fields
            return is_of_one_case or lists_cases or not file.rows.is_point.all()

        return self.folder.listed_cases is not None or all(map(is_whole, self._files))

    def _require_named_columns(self) -> None:
        """A task can do without these roles, so nothing else would show that a name is misspelt."""
        spec = self.spec
        roles = ["z", "neutral"] if spec.classes is not None or spec.ignored_classes else ["z", "neutral", "class"]
        read = {role for file in self._files for role in (*file.rows.texts, *file.rows.values)}
        for role in roles:
            name = spec.columns.get(role, NO_COLUMN)
            if self._files and plain(name) != NO_COLUMN and role not in read:
                unused = {column for file in self._files for column in file.rows.unused}
                raise ChallengeError(
                    f"`columns` gives `{role}` the column `{name}`, which task {self.folder.id} does not read from its "
                    f"ground truth{did_you_mean(name, sorted(unused))}. Correct the name, or remove it."
                )

    def references(self) -> References:
        self._require_named_columns()
        mode, coordinates = self._mode(), self._coordinates()
        axes = 3 if "z" in coordinates else 2
        names = self._labels(mode)
        scale = Scale.of(self.spec, mode, self.folder)
        cases, notices = self._cases()
        places = {case: place for place, case in enumerate(cases)}
        spacing, stated_areas = np.full((len(cases), axes), np.nan), np.full((len(cases), 1), np.nan)
        clouds, neutrals = [], []
        for file in self._files:
            with blame_ground_truth(file.name):
                rows = file.rows
                of_file = [places.get(case, IGNORED) for case in file.cases.distinct]
                case = file.cases.mapped(of_file)
                if self.spec.file_per_class:
                    label = np.full(len(case), file.label)
                else:
                    label = label_of_rows(rows, LABEL_ROLES[mode], names, self.spec.ignored_classes)
                _note(spacing, "pixel size", spacing_mm(rows, self.spec, axes), case, of_file)
                if self.needs_area:
                    _note(stated_areas, "area", areas(rows, self.spec), case, of_file)
                kept = rows.is_point & (case != IGNORED) & (label != IGNORED)
                radius = radii(rows, kept, label, self.spec, names, scale) if mode == DETECTION else np.zeros(len(case))
                points, is_neutral = Cloud(case, label, radius, rows.coordinates[:, :axes]), _is_neutral(rows)
                if self.spec.unit == "px" or mode == LANDMARKS:
                    _require_no_placeholders(rows, kept & ~is_neutral)
                clouds.append(points[kept & ~is_neutral])
                neutrals.append(points[kept & is_neutral])
        cloud, neutral = Cloud.joined(clouds, axes), Cloud.joined(neutrals, axes)
        if (stated := stated_spacing_mm(self.spec, axes)) is not None:
            spacing[:] = stated
        self._require_whole(mode, cases, cloud, names)
        knows_all_cases = mode == LANDMARKS or self._knows_all_cases()
        if not knows_all_cases:
            cause = f"the table of task {self.folder.id} names no case without points, so it is taken to have none"
            notices.append(Finding.general(cause, fix=_EMPTY_CASES))
        steps = scale.steps(spacing, cases)
        if mode == DETECTION and scale.of_files == "px" != scale.of_distances:
            require_radii_beyond_rounding(cloud.value / steps.min(axis=1)[cloud.case])
        area = area_mm2(stated_areas[:, 0], spacing, self.spec, cases) if self.needs_area else stated_areas[:, 0]
        return References(mode, coordinates, names, scale, cases, cloud, neutral, steps, area, knows_all_cases, notices)

    def _require_whole(self, mode: str, cases: Sequence[str], cloud: Cloud, names: Mapping[str, str]) -> None:
        if mode == LANDMARKS and (twice := np.argwhere(cloud.counts(len(cases), len(names)) > 1)).size:
            case, landmark = twice[0]
            fix = "Keep one. Names that differ only in letter case, or as 1.1 and 1.10 do, are the same."
            raise GroundTruthError(Finding(cases[case], "a landmark is given twice", list(names)[landmark], fix))
        if self.spec.file_per_class:
            files = Counter(case for file in self._files for case in set(file.cases.distinct))
            if lacking := [case for case in cases if 0 < files[case] < len(names)]:
                fix = "Add it, with an empty list if it has no points."
                raise GroundTruthError(Finding(excerpt(lacking), "a case lacks the file of a class", fix=fix))


def _note(by_case: Array, what: str, values: Array, case: Array, cases_of_file: Sequence[int]) -> None:
    """Enters what a file says of its cases. `values` has a row for each of its rows, or one for all."""
    if len(values) == 1:
        case = np.array(cases_of_file, int)
        values = values.repeat(len(case), axis=0)
    given = (case != IGNORED) & ~np.isnan(values).any(axis=1)
    case, values = case[given], values[given]
    is_new = np.isnan(by_case[case, 0])
    by_case[case[is_new]] = values[is_new]
    if (by_case[case] != values).any():
        raise BadFileError(f"a case has more than one {what}", fix="Give it one.")


def _require_no_notes(cases: Sequence[str], with_points: set[int]) -> None:
    """A note under a table would pass for a case without points, and lower the false positives per case."""
    most_words = max((len(cases[place].split()) for place in with_points), default=None)
    for case in cases:
        if not re.search(r"\w", case) or (most_words and len(case.split()) > most_words):
            fix = f"Remove it, or list all cases in {MANIFEST_FILE}."
            raise BadFileError("a row could be a note, or a case without points", repr(case[:40]), fix)


def _require_no_placeholders(rows: PointRows, is_scored: Array) -> None:
    found = placeholders(rows)
    if (faulty := found[is_scored[found]]).size:
        fix = "Leave its coordinates empty."
        raise BadFileError("a point's coordinates seem to say that it is absent", rows.sheet.where(faulty[0]), fix)


def _is_neutral(rows: PointRows) -> Array:
    if (column := rows.texts.get("neutral")) is None:
        return np.zeros(len(rows.coordinates), bool)
    if unclear := [text for text in column.distinct if plain(text) not in TRUTHS]:
        raise BadFileError("`neutral` is neither 0 nor 1", excerpt(unclear))
    return column.mapped([TRUTHS[plain(text)] for text in column.distinct]).astype(bool)


def _unnamed_images(named: Sequence[str], number: object) -> list[str]:
    """OCELOT's `num_images` stands for `image_0` and on."""
    images = [f"image_{n}" for n in range(min(number, 1 << 20))] if isinstance(number, int) else []
    if len(set(named)) != number and not set(named) <= set(images):
        raise BadFileError("num_images does not fit the cases that are named", fix=f"Remove it. {_EMPTY_CASES}")
    return [] if len(set(named)) == number else sorted(set(images).difference(named))
