"""The public half of a task: which files it takes, and whether they are acceptable. `scanjudge check` has only this."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, TypedDict

from pydantic import BaseModel, ConfigDict, field_validator

from scanjudge.core.errors import BadFileError, Finding, SubmissionError, blame_ground_truth, count, excerpt
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.io.case_names import CaseNames, Spelling
from scanjudge.io.grid import Grid
from scanjudge.io.header import Header
from scanjudge.io.ids import folded
from scanjudge.io.images import open_image, read_header
from scanjudge.io.names import (
    IMAGE_SUFFIXES,
    VOLUME_SUFFIXES,
    ends_as_labels,
    ends_as_mask,
    ends_as_prediction,
    ends_as_truth,
    names_output,
    split_name,
    split_unread,
)
from scanjudge.io.placement import Geometry, ReferenceGrid, place, reference_notices
from scanjudge.io.source import Source

Files = tuple[Source, ...]


class Claim(IntEnum):
    """How well a file's name fits a task. Of several tasks, the one with the strongest claim gets the file."""

    NONE = 0
    LOOSE = 1  # without a tool's ending, such as `_seg` or `_0000`, by the name of its folder, or in an unread format
    IGNORING_CASE = 2
    EXACT = 3


@dataclass
class Assignment:
    """Which of a task's cases have their files, and why the others do not."""

    cases: dict[str, Files] = field(default_factory=dict)
    failed: dict[str, list[Finding]] = field(default_factory=dict)  # missing or unreadable
    problems: list[Finding] = field(default_factory=list)  # refused whatever `on_missing` says
    notices: list[Finding] = field(default_factory=list)

    def fail(self, case: str, problems: Iterable[Finding]) -> None:
        self.cases.pop(case, None)
        self.failed[case] = list(problems)


class Rules(BaseModel):
    """Everything here is published in the participants' manifest."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: str
    kind: str
    required: bool = True
    on_missing: Literal["reject", "worst"] = "reject"
    hide_cases: bool | None = None
    output_socket: str | None = None

    @abstractmethod
    def claims(self, name: str) -> Claim:
        """Whether a file of this name is meant for this task."""

    def could_take(self, name: str) -> bool:
        """Whether a file that no task claims may still be a prediction for this one."""
        return False

    def without_extras(self, files: Sequence[Source], limits: Limits) -> Sequence[Source]:
        """Without the files that are no second reading of another, such as a copy or an input image."""
        return files

    @abstractmethod
    def assign(self, files: Sequence[Source]) -> Assignment:
        """Match claimed files to the cases."""

    @abstractmethod
    def inspect(self, case: str, files: Files, limits: Limits) -> None:
        """Check headers only. Raises `BadFileError`."""

    @abstractmethod
    def verification(self, case: str, files: Files, limits: Limits) -> Job[Any]:
        """A job that checks the content, exactly as measuring would."""

    @abstractmethod
    def instructions(self) -> list[str]:
        """What a participant must send, as Markdown list items."""

    def case_count(self, assignment: Assignment) -> int:
        """How many cases a sound submission holds. One table may hold many."""
        return len(assignment.cases)

    def example_name(self) -> str | None:
        """A file name that this task would claim, if that is not plain from its instructions."""
        return None


class _Standing(IntEnum):
    """How firmly a file's name says that it is the prediction."""

    PREVIEW = 0
    TRUTH = 1
    OPEN = 2
    NAMED = 3  # the case's very name, or `c1_seg`
    PREDICTION = 4


class _Match(NamedTuple):
    case: str = ""
    claim: Claim = Claim.NONE
    notice: str = ""
    spelling: Spelling = Spelling()
    among_references: bool = False  # in a folder such as `gt` or `labelsTs`

    @property
    def pattern(self) -> tuple[Spelling, bool]:
        return self.spelling, self.among_references


class CaseFileRules(Rules):
    """Rules of a task that takes one file per case. Any file with a case in its name or folder may be that file."""

    @abstractmethod
    def case_names(self) -> Iterable[str]: ...

    @abstractmethod
    def stem(self, name: str) -> str:
        """The file's name without folders and ending, or nothing if this task takes no file with such an ending."""

    def other_names(self) -> Mapping[str, str]:
        """Alias -> case."""
        return {}

    def is_preview(self, name: str) -> bool:
        """Whether a file of this type is hardly meant as a prediction."""
        return False

    @cached_property
    def _names(self) -> CaseNames:
        return CaseNames(self.id, self.case_names(), self.other_names())

    def _match(self, name: str) -> _Match:
        stem, folders = self.stem(name), name.split("/")[:-1]
        if not stem:
            return _Match()
        among_references = any(ends_as_truth(folder) or ends_as_labels(folder) for folder in folders)
        if found := self._names.named(stem):
            if stem.endswith(found[0]) or found[1].is_alias:
                return _Match(found[0], Claim.EXACT, "", found[1], among_references)
            notice = "matched to a case by ignoring letter case or spaces"
            return _Match(found[0], Claim.IGNORING_CASE, notice, found[1], among_references)
        if found := self._names.within(stem):
            claim = Claim.LOOSE if self._names.has_usual_ending(stem) else Claim.NONE
            return _Match(found[0], claim, "matched to a case by a part of its name", found[1], among_references)
        for folder in reversed(folders):
            if found := self._names.named(folder):
                claim = Claim.LOOSE if names_output(stem) else Claim.NONE
                spelling = Spelling(added=("", "/" + folded(stem)))
                return _Match(
                    found[0], claim, "matched to a case by the name of its folder", spelling, among_references
                )
        return _Match()

    def claims(self, name: str) -> Claim:
        return self._match(name).claim

    def could_take(self, name: str) -> bool:
        return bool(self._match(name).case)

    def _standing(self, file: Source) -> _Standing:
        stem = self.stem(file.name)
        if self.is_preview(file.name):
            return _Standing.PREVIEW
        if any(map(ends_as_truth, (stem, *file.name.split("/")[:-1]))):
            return _Standing.TRUTH
        if ends_as_prediction(stem):
            return _Standing.PREDICTION
        return _Standing.NAMED if self._names.named(stem) or ends_as_mask(stem) else _Standing.OPEN

    def _is_valid(self, case: str, file: Source, limits: Limits) -> bool:
        try:
            self.inspect(case, (file,), limits)
            job = self.verification(case, (file,), limits)
            job.function(job, Runtime())
        except (BadFileError, SubmissionError):
            return False
        return True

    def _readings(self, case: str, files: Sequence[Source], limits: Limits) -> list[Source]:
        """Those that could be the prediction. A faulty file stays if its name says more than a sound one's does."""
        first, *others = sorted(files, key=self._standing, reverse=True)
        valid = [file for file in others if self._is_valid(case, file, limits)]
        if valid and self._standing(valid[0]) == self._standing(first) and not self._is_valid(case, first, limits):
            return valid
        return [first, *valid]

    def without_extras(self, files: Sequence[Source], limits: Limits) -> Sequence[Source]:
        matches = {file: self._match(file.name) for file in files}
        uses = Counter(match.pattern for match in matches.values())
        by_case = defaultdict(list)
        for file in files:
            by_case[matches[file].case].append(file)
        kept = by_case.pop("", [])
        for case, found in by_case.items():
            if len(found) > 1:
                # Of equal files, keep the one that is named like the other cases'.
                found.sort(key=lambda file: (-min(self._standing(file), _Standing.NAMED), -uses[matches[file].pattern]))
            kept += self._readings(case, distinct(found), limits) if len(found) > 1 else found
        if len({matches[file].pattern for file in kept}) == 1:
            return kept
        # The scan of a case that was left out is named unlike the predictions, and leaves that case missing.
        doubtful = [file for file in kept if self._standing(file) < _Standing.NAMED]
        faulty = {file for file in doubtful if not self._is_valid(matches[file].case, file, limits)}
        weakest = min((self._standing(file) for file in kept if file not in faulty), default=-1)
        return [file for file in kept if file not in faulty or self._standing(file) > weakest]

    def assign(self, files: Sequence[Source]) -> Assignment:
        assignment, by_case = Assignment(), defaultdict(list)
        by_pattern: dict[tuple[Spelling, bool], str] = {}
        matches = {file: self._match(file.name) for file in files}
        for file in files:
            by_case[matches[file].case].append(file)
        for case in self.case_names():
            found = by_case[case]
            if len(found) > 1:
                assignment.problems.append(duplicate(case, found))
            elif found:
                assignment.cases[case] = (found[0],)
                by_pattern.setdefault(matches[found[0]].pattern, found[0].name)
                if notice := matches[found[0]].notice:
                    assignment.notices.append(Finding(found[0].name, notice, case))
            else:
                fix = "Send one file per case, named after the case."
                assignment.fail(case, [Finding(case, "prediction is missing", fix=fix)])
        if len(by_pattern) > 1:
            cause = "files are named in different ways, so one may stand in for a missing prediction"
            fix = "Send the predictions only, and name them alike."
            assignment.problems.append(Finding("", cause, excerpt(by_pattern.values()), fix))
        return assignment


class ImageRules(CaseFileRules):
    """Rules of a task that takes one image per case, named after it. `aliases` are other accepted names."""

    aliases: dict[str, str] = {}

    @field_validator("aliases", "cases", "other_grids", check_fields=False)
    @classmethod
    def _sorted(cls, by_case: dict[str, object] | list[str]) -> dict[str, object] | list[str]:
        """The ground truth's order may follow the answers."""
        return dict(sorted(by_case.items())) if isinstance(by_case, dict) else sorted(by_case)

    def stem(self, name: str) -> str:
        stem, suffix = split_name(name)
        if suffix not in IMAGE_SUFFIXES:
            stem, suffix = split_unread(name)
        return stem if suffix else ""

    def other_names(self) -> Mapping[str, str]:
        return self.aliases

    def is_preview(self, name: str) -> bool:
        takes_volumes = split_name(self.example_name() or "")[1] in VOLUME_SUFFIXES
        return split_name(name)[1] not in (VOLUME_SUFFIXES if takes_volumes else IMAGE_SUFFIXES)

    def claims(self, name: str) -> Claim:
        claim = super().claims(name)
        return claim if split_name(name)[1] in IMAGE_SUFFIXES else min(claim, Claim.LOOSE)

    def example_name(self) -> str | None:
        return next((f"{case}.nii.gz" for case in self.case_names()), None)

    def naming_instruction(self, suffixes: str) -> str:
        names = list(self.case_names())
        return f"One file for each of the {count(len(names), 'case')}, named `<case>` plus {suffixes}."


class GridRules(ImageRules):
    """Rules of a task whose prediction is one single-channel image on the grid of its case's reference."""

    content: ClassVar[str] = "image"  # what messages call it

    cases: dict[str, Grid]
    other_grids: dict[str, tuple[Grid, ...]] = {}  # of the references whose header can be read two ways
    geometry: Geometry = "strict"

    def case_names(self) -> Iterable[str]:
        return self.cases

    def example_name(self) -> str | None:
        return next(
            (case + (".png" if grid.known == "shape" else ".nii.gz") for case, grid in self.cases.items()), None
        )

    def reference_grid(self, case: str) -> ReferenceGrid:
        return ReferenceGrid(self.cases[case], self.other_grids.get(case, ()), self.geometry)

    def inspect(self, case: str, files: Files, limits: Limits) -> None:
        with open_image(files[0], limits) as image:
            self.check_header(case, image.one_channel(self.content).header)

    def check_header(self, case: str, header: Header) -> None:
        place(header, self.reference_grid(case))

    def grid_instructions(self, content: str) -> list[str]:
        """The usual instructions around `content`, a sentence on what each file holds."""
        pictures = all(grid.known == "shape" for grid in self.cases.values())
        if pictures or self.geometry == "trust_reference":
            where = "It has the shape of the case's image."
        elif self.geometry == "resample":
            where = "Any grid will do if its header is true: it is resampled to the case's image by nearest neighbour."
        else:
            where = "It lies on the grid of the case's image: copy that image's spacing, origin and direction."
        outcome = "the worst values" if self.on_missing == "worst" else "the whole submission refused"
        return [
            self.naming_instruction("`.png` or `.tif`" if pictures else "`.mha`, `.nii.gz`, `.nii` or `.nrrd`"),
            content,
            where,
            f"A missing or unreadable case gets {outcome}.",
        ]


class GridFields(TypedDict):
    cases: dict[str, Grid]
    other_grids: dict[str, tuple[Grid, ...]]
    aliases: dict[str, str]


def read_grids(references: Mapping[str, Source], limits: Limits = DEFAULT_LIMITS) -> tuple[GridFields, list[Finding]]:
    """The fields of `GridRules` that the references' headers give, and notices about those headers."""
    fields, notices = GridFields(cases={}, other_grids={}, aliases={}), []
    for case, file in references.items():
        with blame_ground_truth(file.name):
            header = read_header(file, limits)
            reference = ReferenceGrid.of(header)
        fields["cases"][case] = reference.grid
        if reference.other_grids:
            fields["other_grids"][case] = reference.other_grids
        notices += reference_notices(file.name, header)
    aliases = {stem: case for case, file in references.items() if (stem := split_name(file.name)[0]) != case}
    if len(aliases) == len(references):
        fields["aliases"] = aliases
    return fields, notices


def distinct(files: Sequence[Source]) -> list[Source]:
    """The first of each set of files with the same bytes."""
    by_content: dict[object, Source] = {}
    for file in files:
        try:
            by_content.setdefault(file.sha256(), file)
        except BadFileError:
            by_content[file] = file
    return list(by_content.values())


def duplicate(subject: str, files: Sequence[Source]) -> Finding:
    return Finding(subject, "duplicate files for one case", excerpt(file.name for file in files), "Keep one.")
