"""What a pair is called, which submitted file is its field, and which pairs share an image."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from scanjudge.contract.places import Match, PerCase
from scanjudge.contract.rules import Assignment, Claim, Rules
from scanjudge.core.errors import BadFileError, Finding, count
from scanjudge.core.limits import Limits
from scanjudge.io.ids import Spelling, folded
from scanjudge.io.source import Source

_NUMBERED = re.compile(r"(?P<subject>.+_(?P<number>\d{4}))_(?P<modality>\d{4})")  # as Learn2Reg names its images
_OF_ANTS = r"\dwarp|comptx"  # it adds them without a `_`
_FIELD_WORD = (
    rf"(?:disp|displacements?|deformation|(?:disp|displacement|deformation)?field|d[dv]f|flow|pred|warp|{_OF_ANTS})"
)
_AROUND = re.compile(rf"((?:{_FIELD_WORD}[-_. ])*)(.+?)((?:[-_. ]{_FIELD_WORD})*)")
_ONLY_FIELD_WORDS = re.compile(rf"(?:{_FIELD_WORD}[-_. ]?)+")
_ANTS_AFFINE = re.compile(r"(?i)\d(Generic)?(Affine|Rigid)\.mat$")
_ANTS_LATER_STEP = re.compile(r"(?i)[1-9]warp\.[^/]+$")


class Images(NamedTuple):
    """The names of a pair's images, without folders and endings."""

    fixed: str
    moving: str

    @property
    def modalities(self) -> tuple[str, str] | None:
        fixed, moving = map(_NUMBERED.fullmatch, self)
        return (fixed["modality"], moving["modality"]) if fixed and moving else None

    @property
    def has_usual_modalities(self) -> bool:
        return self.modalities is None or len(set(self.modalities)) == 1 or self.modalities == ("0000", "0001")

    def names(self) -> list[str]:
        """What the pair may be called, the most usual first."""
        joined = [f"{self.fixed}_{self.moving}"]
        fixed, moving = map(_NUMBERED.fullmatch, self)
        if not (fixed and moving):
            return joined
        short = [f"disp_{fixed['number']}_{moving['number']}"] if self.has_usual_modalities else []
        return [*short, f"disp_{fixed['number']}_{fixed['modality']}_{moving['number']}_{moving['modality']}", *joined]


def case_names(pairs: Sequence[Images]) -> list[str]:
    """For each, the most usual name that no other pair has."""
    uses = Counter(name for images in set(pairs) for name in images.names())
    return [min(images.names(), key=lambda name: uses[name] > 1) for images in pairs]


def linked_cases(pairs: Mapping[str, Images]) -> dict[str, str]:
    """Case -> the first case that shared subjects link it to. Empty if no two are linked.

    An image that all pairs have, an atlas, links none: the scores say nothing of other atlases anyway.
    """
    subjects = {
        case: {found["subject"] if (found := _NUMBERED.fullmatch(name)) else name for name in images}
        for case, images in sorted(pairs.items())
    }
    in_all = set.intersection(*subjects.values()) if subjects else set()
    members: dict[str, set[str]] = {}  # subject -> all that it is linked to
    for of_case in subjects.values():
        linking = of_case - in_all or of_case
        joined = linking.union(*(members.get(subject, ()) for subject in linking))
        members |= dict.fromkeys(joined, joined)
    first_cases: dict[str, str] = {}
    linked = {
        case: first_cases.setdefault(min(members[min(of_case - in_all or of_case)]), case)
        for case, of_case in subjects.items()
    }
    return linked if len(first_cases) < len(linked) else {}


def _split(name: str) -> tuple[str, tuple[str, str]]:
    """A folded name without the words that only say that it is a field's, and those before and after it."""
    found = _AROUND.fullmatch(name)
    return (found[2], (found[1], found[3])) if found else (name, ("", ""))


class PerPair(PerCase):
    """A part of one pair's name is often another's, so beside its name a file's has only words such as `disp`."""

    pairs: dict[str, Images] = {}

    @property
    def holds_images(self) -> bool:
        return False

    @cached_property
    def _case_of(self) -> dict[str, str]:
        """By folded name. A pair's own name wins, and any other that fits two pairs fits none."""
        spellings = {
            (spelling, case)
            for case, images in self.pairs.items()
            for name in map(folded, (case, *images.names()))
            for spelling in (name, _split(name)[0])
        }
        uses = Counter(spelling for spelling, _ in spellings)
        unique = {spelling: case for spelling, case in spellings if uses[spelling] == 1}
        return unique | {folded(case): case for case in self.pairs}

    def match(self, name: str, rules: Rules) -> Match:
        if _ANTS_AFFINE.search(name):
            found = self.match(_ANTS_AFFINE.sub("1Warp.nii", name), rules)
            return found._replace(claim=min(found.claim, Claim.LOOSE))
        stem = folded(self._stem(name))
        if _ONLY_FIELD_WORDS.fullmatch(stem):
            cases = [self._case_of.get(folded(folder)) for folder in name.split("/")[:-1]]
            case = next(filter(None, reversed(cases)), None)
            return Match(case, Claim.LOOSE, spelling=Spelling(("", "/" + stem))) if case else Match()
        for bare in (stem, stem.removeprefix(f"{folded(rules.id)}_")):
            if case := self._case_of.get(bare):
                return Match(case, Claim.EXACT)
        core, added = _split(stem)
        if case := self._case_of.get(core) or self._case_of.get(re.sub(f"({_OF_ANTS})$", "", stem)):
            return Match(case, Claim.LOOSE, spelling=Spelling(added))
        return Match()

    def claims(self, name: str, rules: Rules) -> Claim:
        return self.match(name, rules).claim

    def assign(self, files: Sequence[Source], rules: Rules, limits: Limits) -> Assignment:
        affines = {self.match(file.name, rules).case for file in files if _ANTS_AFFINE.search(file.name)}
        assignment = super().assign([file for file in files if not _ANTS_AFFINE.search(file.name)], rules, limits)
        for case, (file,) in assignment.cases.items():
            if case in affines and _ANTS_LATER_STEP.search(file.name):
                cause = "the warp lacks the affine step that ANTs wrote beside it"
                fix = "Compose the two into one field, with antsApplyTransforms -o [field.nii.gz,1]."
                assignment.problems.append(Finding(file.name, cause, fix=fix))
        return assignment

    def case_of_inputs(self, inputs: Sequence[tuple[str, str]]) -> str | None:
        """Where a pair is also listed the other way round, the sockets' names must tell which image is fixed."""
        fixed = {folded(name) for socket, name in inputs if "moving" not in socket.lower()}
        moving = {folded(name) for socket, name in inputs if "fixed" not in socket.lower()}
        cases = [case for case, pair in self.pairs.items() if folded(pair[0]) in fixed and folded(pair[1]) in moving]
        if len(cases) > 1:
            fix = "Tell the organiser, who must put `fixed` and `moving` into the names of the two input sockets."
            raise BadFileError("one job's inputs fit several pairs", fix=fix)
        return cases[0] if cases else None

    def instruction(self, rules: Rules) -> str:
        endings = "`.nii.gz`, `.mha`, `.nrrd` or `.npz`"
        return f"One file for each of the {count(len(rules.cases), 'pair')}, named `<case>` plus {endings}."
