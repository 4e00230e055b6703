"""Where the files of an input lie: one for each case, or one for all."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from scanjudge.contract.rules import ALL_CASES, Assignment, Claim, Files, Place, Rules, distinct, duplicate
from scanjudge.core.errors import BadFileError, ChallengeError, Finding, blame_ground_truth, count, excerpt
from scanjudge.core.limits import Limits
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.folders import children
from scanjudge.io.ids import Spelling, folded
from scanjudge.io.images import has_intensities
from scanjudge.io.names import (
    DETACHED_SUFFIXES,
    IMAGE_SUFFIXES,
    is_image,
    is_picture,
    names_output,
    role_words,
    split_name,
    split_unread,
)
from scanjudge.io.source import Source


class Match(NamedTuple):
    case: str = ""
    claim: Claim = Claim.NONE
    how: str = ""  # if a notice is due
    spelling: Spelling = Spelling()


class PerCase(Place):
    """`template` is a file's path in the ground truth, such as `roi/{case}` or `{case}.json`.

    Without an ending it stands for an image in any format. In a submission, only the ending counts, and any file with a
    case in its name or folder may be that case's prediction.
    """

    template: str = "{case}"

    def __init__(self, template: str = "{case}", **further: object) -> None:
        super().__init__(**{"template": template, **further})

    @property
    def suffix(self) -> str:
        """Empty for images."""
        suffix = "".join(PurePosixPath(self.template).suffixes).lower()
        return "" if is_image(self.template) else suffix

    @property
    def holds_images(self) -> bool:
        return not self.suffix

    def find(self, folder: TaskFolder, cases: Sequence[str] | None) -> dict[str, Files]:
        if cases is not None:
            found = folder.files_at(self.template, self.suffix, cases)
        elif self.suffix:
            found = folder.reference_files(self.template, self.suffix)
        else:
            if self.holds_images and folder.structures:
                raise ChallengeError(f"Task {folder.id} has named structures, which this kind cannot read. Set `kind`.")
            if self.holds_images and folder.has_raters:
                raise ChallengeError(f"Task {folder.id} has several raters, which this kind cannot read. Name one.")
            found = folder.references
        return {case: (file,) for case, file in found.items()}

    def _stem(self, name: str) -> str:
        """Without folders and ending, or nothing if the task takes no such file."""
        if self.suffix:
            leaf = name.rpartition("/")[2]
            return leaf[: -len(self.suffix)] if leaf.lower().endswith(self.suffix) else ""
        stem, suffix = split_name(name)
        if suffix not in (*IMAGE_SUFFIXES, ".npy", ".npz"):
            stem, suffix = split_unread(name)
        return stem if suffix else ""

    def match(self, name: str, rules: Rules) -> Match:
        stem = self._stem(name)
        if not stem:
            return Match()
        if found := rules.names.named(stem):
            case, spelling = found
            if stem.endswith(case) or spelling.is_alias:
                return Match(case, Claim.EXACT, "", spelling)
            return Match(case, Claim.IGNORING_CASE, "ignoring letter case or spaces", spelling)
        if found := rules.names.within(stem):
            case, spelling = found
            if rules.names.has_usual_ending(stem):
                return Match(case, Claim.LOOSE, "ignoring the end of a name", spelling)
            return Match(case, Claim.NONE, "a part of its name", spelling)
        for folder in reversed(name.split("/")[:-1]):
            if found := rules.names.named(folder):
                claim = Claim.LOOSE if names_output(stem) else Claim.NONE
                return Match(found[0], claim, "the name of its folder", Spelling(added=("", "/" + folded(stem))))
        return Match()

    def claims(self, name: str, rules: Rules) -> Claim:
        claim = self.match(name, rules).claim
        return claim if self.suffix or is_image(name) else min(claim, Claim.LOOSE)

    def could_take(self, name: str, rules: Rules) -> bool:
        return bool(self.match(name, rules).case)

    def submitted(self, files: Sequence[Source], rules: Rules) -> set[str]:
        return {self.match(file.name, rules).case for file in files} - {""}

    def assign(self, files: Sequence[Source], rules: Rules, limits: Limits) -> Assignment:
        return Matcher({file: self.match(file.name, rules) for file in files}, rules, limits).assign()

    def instruction(self, rules: Rules) -> str:
        endings = "`.png` or `.tif`" if rules.has_pictures else "`.mha`, `.nii.gz`, `.nii` or `.nrrd`"
        name = f"`<case>{self.suffix}`" if self.suffix else f"`<case>` plus {endings}"
        return f"One file for each of the {count(len(rules.cases), 'case')}, named {name}."

    def example_name(self, rules: Rules) -> str | None:
        suffix = self.suffix or (".png" if rules.has_pictures else ".nii.gz")
        return next((case + suffix for case in rules.cases), None)


class Matcher:
    """A case has one prediction, and all predictions are written alike. Otherwise the truth may be among them."""

    def __init__(self, matches: Mapping[Source, Match], rules: Rules, limits: Limits) -> None:
        self._rules = rules
        self._limits = limits
        self._matches = matches
        # A file's folders may say what it is, as `pred` and `masks` do. `HGG`, the case and the task say nothing.
        self._patterns = {
            file: (found.spelling, role_words(file.name.rpartition("/")[0]) - role_words(f"{found.case} {rules.id}"))
            for file, found in matches.items()
        }
        self._uses = Counter(self._patterns.values())
        self._by_case = defaultdict[str, list[Source]](list)
        # Of equal files, the first is kept: the one that is written like the other cases'.
        for file in sorted(matches, key=lambda file: (-self._uses[self._patterns[file]], -matches[file].claim)):
            self._by_case[matches[file].case].append(file)

    def _is_spare(self, file: Source) -> bool:
        """Whether it plainly is no prediction, not even a failed one."""
        rules, found = self._rules, self._matches[file]
        has_role = role_words(" ".join(found.spelling.added))
        if self._uses[self._patterns[file]] == 1 and not found.claim and not has_role:
            # A lone `c1_followup` beside a whole set of exact names is a case that the task does not have.
            exact = (Spelling(), self._patterns[file][1])
            folders = {other.name.rpartition("/")[0] for other in self._by_case[found.case]}
            if found.spelling.adds_a_word and len(folders) == 1 and self._uses[exact] == len(rules.cases) > 1:
                return True
        if not rules.place.holds_images:
            return False
        images = [other for other in self._by_case[found.case] if is_image(other.name)]
        if file.name.lower().endswith(".npz"):  # nnU-Net's probabilities have the name of their label map
            return any(self._patterns[image] == self._patterns[file] for image in images)
        if file.name.lower().endswith((".raw", ".zraw")):  # a header's data, in the wrong place
            return any(image.name.lower().endswith(DETACHED_SUFFIXES) for image in images)
        is_preview = is_picture(file.name) and not rules.has_pictures
        is_scan = not is_preview and rules.reader.reads_labels and not has_role and has_intensities(file, self._limits)
        return (is_preview or is_scan) and not rules.accepts(found.case, file, self._limits)

    def _readings(self) -> list[Source]:
        """The files that could be predictions. Where none could, all stay, so that each is refused for its fault."""
        files = [file for found in self._by_case.values() for file in (distinct(found) if found[1:] else found)]
        if len(files) == len(self._by_case) and len({self._patterns[file] for file in files}) == 1:
            return files
        return [file for file in files if not self._is_spare(file)] or files

    def assign(self) -> Assignment:
        assignment = Assignment()
        readings = set(self._readings())
        examples: dict[object, str] = {}
        for case in self._rules.cases:
            found = [file for file in self._by_case.get(case, ()) if file in readings]
            if len(found) > 1:
                assignment.problems.append(duplicate(case, found))
            elif found:
                (file,) = found
                assignment.cases[case] = (file,)
                examples.setdefault(self._patterns[file], file.name)
                if how := self._matches[file].how:
                    assignment.notices.append(Finding(file.name, f"matched to a case by {how}", case))
            else:
                fix = "Send one file per case, named after the case."
                assignment.fail(case, [Finding(case, "prediction is missing", fix=fix)])
        if len(examples) > 1:
            cause = "files are named in different ways, so one may stand in for a missing prediction"
            fix = "Send the predictions only, all named alike."
            assignment.problems.append(Finding.general(cause, excerpt(examples.values()), fix))
        if unscored := sorted(file.name for file in self._matches if file not in readings):
            cause = f"{count(len(unscored), 'file')} went unscored, being a copy or no valid prediction"
            assignment.notices.append(Finding.general(cause, excerpt(unscored)))
        return assignment


class OneFile(Place):
    """It has one of `names` and one of `suffixes`. A submission's may also be named after the task.

    Only their content tells a second prediction from a table of notes, so the reader gets every submitted file that has
    such an ending, the best named first.
    """

    names: tuple[str, ...]
    suffixes: tuple[str, ...]

    def fits(self, name: str) -> bool:
        path = PurePosixPath(name.casefold())
        return path.stem in self.names and path.suffix in self.suffixes

    def find(self, folder: TaskFolder, cases: Sequence[str] | None) -> dict[str, Files]:
        paths = [path for path in children(folder.data) if self.fits(path.name)]
        if len(paths) > 1:
            with blame_ground_truth(paths[0].name):
                raise BadFileError(f"there is a second file of {self.names[0]}", paths[1].name, "Keep one.")
        return {ALL_CASES: (Source.of(paths[0]),)} if paths else {}

    def claims(self, name: str, rules: Rules) -> Claim:
        path = PurePosixPath(name.casefold())
        if path.suffix not in self.suffixes:
            return Claim.NONE
        if path.stem == rules.id.casefold():
            return Claim.EXACT
        return Claim.IGNORING_CASE if self.fits(name) else Claim.LOOSE

    def assign(self, files: Sequence[Source], rules: Rules, limits: Limits) -> Assignment:
        by_claim = sorted(files, key=lambda file: (-self.claims(file.name, rules), file.name))
        return Assignment({ALL_CASES: tuple(by_claim)})

    def instruction(self, rules: Rules) -> str:
        return f"One file of all {count(len(rules.cases), 'case')}, named `{self.names[0]}{self.suffixes[0]}`."
