"""Matches submitted files to cases by their names. Any file with a case in its name or folder may be its prediction."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from scanjudge.contract.rules import Assignment, Claim, Rules, distinct, duplicate
from scanjudge.core.errors import Finding, count, excerpt
from scanjudge.core.limits import Limits
from scanjudge.io.case_names import Spelling
from scanjudge.io.ids import folded
from scanjudge.io.names import DETACHED_SUFFIXES, is_image, is_picture, names_output, role_words
from scanjudge.io.scans import has_intensities
from scanjudge.io.source import Source


class Match(NamedTuple):
    case: str = ""
    claim: Claim = Claim.NONE
    how: str = ""  # if a notice is due
    spelling: Spelling = Spelling()


def folder_pattern(name: str, *known: str) -> frozenset[str]:
    """What a file's folders say that it is, such as `pred` or `masks`. The `known` names, or `HGG`, say nothing."""
    folders = name.rpartition("/")[0]
    return frozenset(role_words(folders) - role_words(" ".join(known)))


def match(name: str, stem: str, rules: Rules) -> Match:
    """`stem` is the name without folders and ending, or nothing if the task takes no such file."""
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


class Matcher:
    """A case has one prediction, and all predictions are written alike. Otherwise the truth may be among them."""

    def __init__(self, files: Sequence[Source], stem: Callable[[str], str], rules: Rules, limits: Limits) -> None:
        self._rules = rules
        self._limits = limits
        self._matches = {file: match(file.name, stem(file.name), rules) for file in files}
        self._patterns = {
            file: (found.spelling, folder_pattern(file.name, found.case, rules.id))
            for file, found in self._matches.items()
        }
        self._uses = Counter(self._patterns.values())
        self._by_case = defaultdict[str, list[Source]](list)
        # Of equal files, the first is kept: the one that is written like the other cases'.
        for file in sorted(files, key=lambda file: (-self._uses[self._patterns[file]], -self._matches[file].claim)):
            self._by_case[self._matches[file].case].append(file)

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
