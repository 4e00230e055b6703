"""The public half of a task: which files it takes, and whether they are acceptable. `scanjudge check` has only this."""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, TypedDict

from pydantic import BaseModel, ConfigDict

from scanjudge.core.errors import Finding, blame_ground_truth, count, excerpt
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.execution.jobs import Job
from scanjudge.io.grid import Grid
from scanjudge.io.header import Header
from scanjudge.io.images import open_image, read_header
from scanjudge.io.names import IMAGE_SUFFIXES, is_image, names_output, split_name, split_unread, without_ending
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


class _Match(NamedTuple):
    claim: Claim = Claim.NONE
    case: str = ""
    notice: str = ""


class _CaseNames:
    """Finds a case by a file's stem. A spelling that fits several cases fits none."""

    def __init__(self, task: str, exact: dict[str, str]) -> None:
        self._exact = {f"{task}_{name}": case for name, case in exact.items()} | exact

    @cached_property
    def _folded(self) -> dict[str, str]:
        return self._unique(str.casefold)

    @cached_property
    def _bare(self) -> dict[str, str]:
        return self._unique(lambda name: without_ending(name).casefold())

    def _unique(self, spelling: Callable[[str], str]) -> dict[str, str]:
        cases = defaultdict(set)
        for name, case in self._exact.items():
            cases[spelling(name)].add(case)
        return {name: next(iter(found)) for name, found in cases.items() if len(found) == 1}

    def find(self, stem: str) -> _Match:
        if stem in self._exact:
            return _Match(Claim.EXACT, self._exact[stem])
        if case := self._folded.get(stem.casefold()):
            return _Match(Claim.IGNORING_CASE, case, "matched to a case by ignoring letter case")
        if case := self._bare.get(without_ending(stem).casefold()):
            return _Match(Claim.LOOSE, case, "matched to a case by ignoring the end of a name")
        return _Match()


class ImageRules(Rules):
    """Rules of a task that takes one image per case, named after it. `aliases` are other accepted names."""

    aliases: dict[str, str] = {}

    @abstractmethod
    def case_names(self) -> Iterable[str]: ...

    @cached_property
    def _names(self) -> _CaseNames:
        return _CaseNames(self.id, self.aliases | {case: case for case in self.case_names()})

    def _match(self, name: str) -> _Match:
        stem, suffix = split_name(name)
        if suffix not in IMAGE_SUFFIXES:
            stem, suffix = split_unread(name)
            match = self._names.find(stem) if suffix else _Match()
            return _Match(Claim.LOOSE, match.case) if match.claim else match
        match, folders = self._names.find(stem), name.split("/")[:-1]
        if not match.claim and folders and names_output(stem) and (case := self._names.find(folders[-1]).case):
            return _Match(Claim.LOOSE, case, "matched to a case by the name of its folder")
        return match

    def claims(self, name: str) -> Claim:
        return self._match(name).claim

    def assign(self, files: Sequence[Source]) -> Assignment:
        assignment, by_case = Assignment(), defaultdict(list)
        matches = {file.name: self._match(file.name) for file in files}
        for file in files:
            by_case[matches[file.name].case].append(file)
        for case in self.case_names():
            # A file that is named after the case wins over one that merely might be, such as a copy of the input.
            readable = [file for file in by_case[case] if is_image(file.name)] or by_case[case]
            found = [file for file in readable if matches[file.name].claim > Claim.LOOSE] or readable
            if len(found) > 1:
                assignment.problems.append(duplicate(case, found))
            elif found:
                assignment.cases[case] = (found[0],)
                if notice := matches[found[0].name].notice:
                    assignment.notices.append(Finding(found[0].name, notice, case))
                for other in by_case[case]:
                    if other is not found[0]:
                        cause = "file went unscored, as another is named after its case"
                        assignment.notices.append(Finding(other.name, cause, found[0].name))
            else:
                fix = "Send one file per case, named after the case."
                assignment.fail(case, [Finding(case, "prediction is missing", fix=fix)])
        return assignment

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


def duplicate(subject: str, files: Sequence[Source]) -> Finding:
    return Finding(subject, "duplicate files for one case", excerpt(file.name for file in files), "Keep one.")
