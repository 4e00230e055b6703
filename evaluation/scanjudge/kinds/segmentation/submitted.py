"""Which submitted files are the masks of a case's structures. A case's other files are matched as in any task."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from scanjudge.contract.places import Match, Matcher, PerCase
from scanjudge.contract.rules import Assignment, Claim, Rules, distinct
from scanjudge.core.errors import BadFileError, Finding, count
from scanjudge.core.limits import Limits
from scanjudge.ground_truth.structures import is_background, label_values, may_be_dicom
from scanjudge.io.ids import Spelling
from scanjudge.io.images import has_intensities
from scanjudge.io.names import is_image, is_picture, names_output, split_name, split_unread
from scanjudge.io.source import Source
from scanjudge.io.structures import holds_structures
from scanjudge.kinds.segmentation.overlaps import Key
from scanjudge.kinds.segmentation.structures import MaskFile, Segmentation

_AS_MASKS = Spelling(added=("", "/<structure>"))
_AS_DICOM = Spelling(added=("", "/<file>.dcm"))
_FEW = 3  # among more files than these, none could have been scored as the case's label map


@dataclass(frozen=True)
class _Mask:
    """`home` is the case's folder, or else the file's. A mask that `is_certain` cannot be a label map's name."""

    case: str
    key: Key
    home: str
    is_certain: bool


@dataclass
class _Folder:
    """The masks of one case that lie together, and the other images of that case around them."""

    case: str
    home: str
    masks: dict[Source, Key] = field(default_factory=dict)
    others: list[Source] = field(default_factory=list)

    def as_one_file(self) -> Source:
        """For comparing with other readings of the case."""
        first, *rest = sorted(self.masks, key=lambda file: repr(self.masks[file]))
        return replace(first, companions=(*first.companions, *rest))


def _reader(rules: Rules) -> Segmentation:
    assert isinstance(rules.reader, Segmentation)
    return rules.reader


def case_folder(name: str, rules: Rules) -> tuple[str, str] | None:
    """The innermost folder or zip that is named after a case: that case, and the path up to there."""
    folders = name.split("/")[:-1]
    for depth in range(len(folders), 0, -1):
        folder = folders[depth - 1].removesuffix(".zip")
        found = rules.names.named(folder) or (rules.names.has_usual_ending(folder) and rules.names.within(folder))
        if found:
            return found[0], "/".join(folders[:depth]) + "/"
    lies_at_top = all(folder.lower() in ("segmentations", rules.id.lower()) for folder in folders)
    has_one_case = len(rules.cases) == 1 and not rules.left_out  # loose masks may be those of a case that is left out
    return (next(iter(rules.cases)), "") if lies_at_top and has_one_case else None


def _as_mask(name: str, rules: Rules) -> _Mask | None:
    """`c1/liver`, `c1/segmentations/liver` or `c1_liver`. A task of one case needs no folder for it."""
    if not is_image(name):
        return None
    stem, reader = split_name(name)[0], _reader(rules)
    folder = case_folder(name, rules)
    if folder and (key := reader.key_of(stem)):
        is_certain = not (stem.isdecimal() or stem in rules.cases or names_output(stem))
        return _Mask(folder[0], key, folder[1], is_certain)
    found = None if rules.names.named(stem) else rules.names.within(stem)
    if found and not found[1].added[0] and (key := reader.key_of(found[1].added[1].lstrip("-_. "))):
        home = folder[1] if folder and folder[0] == found[0] else name.rpartition("/")[0]
        return _Mask(found[0], key, home, is_certain=False)
    return None


class PerStructure(PerCase):
    """A file for each case or, in a submission that is plainly written so, a mask for each of its structures."""

    def match(self, name: str, rules: Rules) -> Match:
        mask = _as_mask(name, rules)
        if mask and mask.is_certain:
            return Match(mask.case, Claim.EXACT, spelling=_AS_MASKS)
        if may_be_dicom(name):
            found = super().match(name if split_unread(name)[1] else name + ".dcm", rules)
            is_by_folder = found.spelling.added[1].startswith("/")  # its own name is then any UID
            claim = found.claim if split_unread(name)[1] else Claim.NONE
            if not found.case and split_unread(name)[1] and (folder := case_folder(name, rules)):
                return Match(folder[0], Claim.LOOSE, spelling=_AS_DICOM)
            return found._replace(claim=claim, spelling=_AS_DICOM if is_by_folder else found.spelling)
        found = super().match(name, rules)
        return found if found.case or not mask else Match(mask.case, spelling=_AS_MASKS)

    def could_take(self, name: str, rules: Rules) -> bool:
        """Any image in a case's folder, as it may be a structure under another name."""
        if super().could_take(name, rules):
            return True
        folder = case_folder(name, rules) if is_image(name) else None
        return bool(folder and folder[1])

    def submitted(self, files: Sequence[Source], rules: Rules) -> set[str]:
        return super().submitted(_without_dicom_extras(files), rules)

    def assign(self, files: Sequence[Source], rules: Rules, limits: Limits) -> Assignment:
        folders = _folders(files, rules)
        taken = {file for folder in folders for file in folder.masks}
        matches = {file: self.match(file.name, rules) for file in _without_dicom_extras(files) if file not in taken}
        others = _add_other_structures(folders, matches, rules, limits) if folders else set()
        matches = {file: found for file, found in matches.items() if found.case and file not in others}
        by_file = {folder.as_one_file(): folder for folder in folders}
        matches |= {file: Match(folder.case, Claim.EXACT, spelling=_AS_MASKS) for file, folder in by_file.items()}
        assignment = Matcher(matches, rules, limits).assign()
        for case, (file,) in list(assignment.cases.items()):
            if file in by_file:
                _assign_masks(by_file[file], assignment, rules, limits)
            elif is_background(split_name(file.name)[0]) and not is_background(case.rpartition("/")[2]):
                fix = "Send the structures' masks, or a label map that is named after its case."
                assignment.fail(case, [Finding(file.name, "a case has only a mask of the background", fix=fix)])
        if not folders:
            assignment.problems = [_with_hint(problem, rules) for problem in assignment.problems]
        return assignment

    def instruction(self, rules: Rules) -> str:
        if _reader(rules).is_numbered:
            return super().instruction(rules)
        return f"One folder for each of the {count(len(rules.cases), 'case')}, named `<case>`."

    def example_name(self, rules: Rules) -> str | None:
        reader, name = _reader(rules), super().example_name(rules)
        if reader.is_numbered or name is None:
            return name
        case, suffix = split_name(name)
        return f"{case}/{reader.lacking(())[0]}{suffix}"


def _folders(files: Sequence[Source], rules: Rules) -> list[_Folder]:
    """None unless some name is certain, or some case has several masks. `c1_liver` alone is a label map."""
    folders: dict[tuple[str, str], _Folder] = {}
    is_certain = False
    for file in files:
        if (mask := _as_mask(file.name, rules)) and (rules.has_pictures or not is_picture(file.name)):
            place = (mask.case, file.name.rpartition("/")[0])
            folders.setdefault(place, _Folder(mask.case, mask.home)).masks[file] = mask.key
            is_certain |= mask.is_certain or len(set(folders[place].masks.values())) > 1
    return list(folders.values()) if is_certain else []


def _without_dicom_extras(files: Sequence[Source]) -> list[Source]:
    """Without notes that have no ending and, beside structure sets, the slices, plans and doses of an export."""
    others = {file for file in files if may_be_dicom(file.name)}
    sets = set(filter(holds_structures, others))
    extras = others - sets if sets else {file for file in others if not split_unread(file.name)[1]}
    return [file for file in files if file not in extras]


def _add_other_structures(
    folders: Sequence[_Folder], matches: Mapping[Source, Match], rules: Rules, limits: Limits
) -> set[Source]:
    """The images around a case's masks that could not be its label map, and so are no second reading."""
    around = defaultdict[tuple[str, str], list[Source]](list)
    for file, found in matches.items():
        stem = split_name(file.name)[0]
        is_named_as_map = names_output(stem) or rules.names.named(stem) or rules.names.has_usual_ending(stem)
        if is_image(file.name) and not is_named_as_map:
            around[case_folder(file.name, rules) or (found.case, file.name.rpartition("/")[0])].append(file)
    for folder in folders:
        folder.others = around[folder.case, folder.home]
        if len(folder.others) <= _FEW:
            folder.others = [file for file in folder.others if not _is_label_map(file, folder.case, rules, limits)]
    return {file for folder in folders for file in folder.others}


def _is_label_map(file: Source, case: str, rules: Rules, limits: Limits) -> bool:
    try:
        return len(label_values(file, limits) or ()) > 1 and rules.accepts(case, file, limits)
    except BadFileError:
        return False


def _assign_masks(folder: _Folder, assignment: Assignment, rules: Rules, limits: Limits) -> None:
    reader = _reader(rules)
    by_key = defaultdict[Key, list[Source]](list)
    for file, key in folder.masks.items():
        by_key[key].append(file)
    files = [file for alike in by_key.values() for file in (distinct(alike) if alike[1:] else alike)]
    try:
        keys = reader.chosen([folder.masks[file] for file in files])
    except BadFileError as error:
        del assignment.cases[folder.case]
        assignment.problems.append(error.about(folder.case))
        return
    others = [file for file in folder.others if rules.has_pictures or not is_picture(file.name)]
    if len(others) <= _FEW:
        others = [file for file in others if not has_intensities(file, limits)]
    try:
        notices = reader.completeness(keys, [split_name(file.name)[0] for file in others], reader.leaves_out_empty)
    except BadFileError as error:
        assignment.fail(folder.case, [error.about(folder.case)])
        return
    assignment.notices += [replace(notice, subject=folder.case) for notice in notices]
    assignment.cases[folder.case] = tuple(map(MaskFile.standing_for, keys, files))


def _with_hint(problem: Finding, rules: Rules) -> Finding:
    """Masks whose names the task does not know look like several label maps."""
    if problem.subject not in rules.cases:
        return problem
    hint = "If they are masks of structures, `label_space` must have their names."
    return replace(problem, fix=f"{problem.fix} {hint}")
