"""References that name their structures: a folder of masks for each case, or a DICOM SEG or RTSTRUCT file."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from scanjudge.core.errors import BadFileError, Finding, GroundTruthError, excerpt
from scanjudge.core.limits import Limits
from scanjudge.ground_truth.layouts import CHOOSE_LAYOUT, ROI, DataRoot, Layout, matcher, without_suffix
from scanjudge.io.ids import case_id, folded
from scanjudge.io.images import has_intensities, open_image
from scanjudge.io.names import is_image, is_picture, role_words, split_name, split_unread, without_ending, words
from scanjudge.io.source import Source
from scanjudge.io.structures import holds_structures

STRUCTURE = "{structure}"
BESIDE_EACH_OTHER = "{case}/{structure}"
_TEMPLATES = ("{case}/segmentations/{structure}", "segmentations/{case}/{structure}", BESIDE_EACH_OTHER)
_OF_ONE_CASE = ("segmentations/{structure}", STRUCTURE)  # the root is itself a case's folder
_MOST_LABELS = 200  # more distinct values than any label set in use: an image, or instance ids
_SCAN = re.compile(r"(?i)ct|cbct|mri?|pet|suv|t[12]\w{0,2}|flair|adc|dwi|dose|image|imaging|img|scan|volume")
_RATER = re.compile(r"(?i)rater|reader|annotat|observer|expert|radiologist|doctor|consensus|staple")


class Named(NamedTuple):
    structure: str  # empty for a DICOM file, which has the names inside
    file: str


@dataclass(frozen=True)
class Structures:
    """`scans` has the images that may be each case's scan. `others` names what was taken for a scan by its values."""

    template: str
    files: Mapping[str, list[Named]]
    scans: Mapping[str, list[str]]
    others: Collection[str] = ()

    @property
    def in_dicom(self) -> bool:
        return STRUCTURE not in self.template


def plain(name: str) -> str:
    """A structure's name without letter case and separators. Those of `PTV_5.4` and of a helper's `_PTV` count."""
    spaced = re.sub(r"[\s_./\\-]+", " ", name.casefold())
    return "_" * name.startswith("_") + re.sub(r"(?<=\d) (?=\d)", ".", spaced).replace(" ", "")


def is_background(name: str) -> bool:
    return plain(name) == "background"


def label_values(file: Source, limits: Limits) -> set[int] | None:
    """An image's values other than 0, if they are few, whole and not negative."""
    seen = np.empty(0)
    with open_image(file, limits) as image:
        for piece in image.pieces():
            changes = piece[np.flatnonzero(piece[1:] != piece[:-1])]
            seen = np.union1d(seen, image.scaled(np.append(changes, piece[-1]), np.float64))
            if seen.size > _MOST_LABELS or seen[0] <= -0.5:
                return None
    return set(map(int, np.rint(seen))) - {0} if np.all(np.abs(seen - np.rint(seen)) < 0.25) else None


def holds_labels(file: Source, limits: Limits) -> bool:
    return label_values(file, limits) is not None


def is_label_image(file: Source, limits: Limits) -> bool:
    """False for a file that cannot be read."""
    try:
        return holds_labels(file, limits) and not has_intensities(file, limits)
    except BadFileError:
        return False


def looks_like_structures(root: DataRoot, limits: Limits) -> bool:
    """As `find_structures` without a layout, but it stops at the first mask."""
    if template := _guessed_template(root, ()):
        examples = _examples(_masks(root, template)).values()
        return any(_content(root, example, limits) == "mask" for example in examples)
    return _in_dicom(root, None, limits) is not None


def find_structures(root: DataRoot, stated: Layout | None, known: Collection[str], limits: Limits) -> Structures | None:
    """`known` are the names that the settings give to labels and regions."""
    known = set(map(plain, known))
    template = stated.label if stated else _guessed_template(root, known)
    if template is None or STRUCTURE not in template:
        return _in_dicom(root, stated, limits)
    found = _masks(root, template)
    is_set_apart = "segmentations/" in template and template not in _OF_ONE_CASE
    examples = {} if is_set_apart else {name: named for name, named in _examples(found).items() if name not in known}
    contents = {name: _content(root, example, limits) for name, example in examples.items()}
    for named in (named for files in found.values() for named in files):  # a soft mask has a scan's values
        name = plain(named.structure)
        if contents.get(name) == "scan" and not _SCAN.fullmatch(name) and _content(root, named, limits) == "mask":
            contents[name] = "mask"
    masks = {
        case: kept
        for case, files in found.items()
        if (kept := [named for named in files if contents.get(plain(named.structure), "mask") != "scan"])
    }
    is_unsure = not (stated or is_set_apart) and known.isdisjoint(_examples(found))
    if not masks or (is_unsure and "mask" not in contents.values()):
        return None
    used = {named.file for files in masks.values() for named in files}
    scans = _images_of_cases(root, found, stated, used)
    if template in _OF_ONE_CASE:
        scans = {_case_of(root): [name for name in root.candidates if name not in used and not is_picture(name)]}
    if not stated:
        _require_no_label_map(root, template, scans, contents, limits)
    others = [examples[name].structure for name, content in contents.items() if content == "scan"]
    return Structures(template, masks, scans, [name for name in others if not _SCAN.fullmatch(name)])


def _masks(root: DataRoot, template: str) -> dict[str, list[Named]]:
    """A picture among volumes is a preview."""
    fits = matcher(template)
    hits = {name: hit for name in root.candidates if (hit := fits(without_suffix(name)))}
    has_volumes = not all(map(is_picture, hits))
    found = defaultdict[str, list[Named]](list)
    for name, hit in hits.items():
        if is_image(name) and not (has_volumes and is_picture(name)):
            case = hit.groupdict().get("case") or _case_of(root)
            structure = re.sub(rf"^{re.escape(case)}[-_. ]", "", hit["structure"])
            found[case].append(Named(structure, name))
    return {case: _without_endings(files) for case, files in found.items()}


def _without_endings(files: list[Named]) -> list[Named]:
    """`liver_mask` is the liver, unless `liver` lies beside it."""
    stems = {named.structure for named in files}
    bare = [named._replace(structure=without_ending(named.structure)) for named in files]
    return [named if short.structure in stems else short for named, short in zip(files, bare, strict=True)]


def _case_of(root: DataRoot) -> str:
    folder = root.root.resolve()
    return (folder.parent if folder.name == "segmentations" else folder).name or "case"


def _examples(found: Mapping[str, list[Named]]) -> dict[str, Named]:
    """The first file of each name."""
    return {plain(named.structure): named for files in reversed(list(found.values())) for named in files}


def _guessed_template(root: DataRoot, known: Collection[str]) -> str | None:
    """`c1/liver` and `c2/liver` are two cases. `liver/c1` and `spleen/c1` are not, nor are `c1/rater_a` and so on."""
    for template in _TEMPLATES:
        found = _masks(root, template)
        names = Counter(plain(named.structure) for files in found.values() for named in files)
        is_beside = template == BESIDE_EACH_OTHER
        if not found or (is_beside and not _are_cases(found, root)):
            continue
        stems = {named.structure for files in found.values() for named in files}
        if any(name in known for name in names if not name.isdecimal()):
            return template
        if any(map(_names_a_source, stems)):
            continue
        wordlike = list(filter(_is_word, names))
        has_numbered_folders = all(re.search(r"\d", case) for case in found)
        if not is_beside:
            differ_in_letters = len({re.sub(r"\d", "", name) for name in names}) > 1
            are_structures = bool(wordlike) or (has_numbered_folders and differ_in_letters)
        elif len(found) == 1:  # or it is a task, whose cases are seldom without numbers
            are_structures = has_numbered_folders and len(names) > 1 and len(wordlike) > len(names) / 2
        else:
            are_structures = any(names[word] > 1 and not _SCAN.fullmatch(word) for word in wordlike)
        if are_structures:
            return template
    return next((template for template in _OF_ONE_CASE if _is_one_case(root, template, known)), None)


def _is_one_case(root: DataRoot, template: str, known: Collection[str]) -> bool:
    """`liver` and `spleen` are cases, unless the settings name one, or they lie in `segmentations/` or beside `ct`."""
    files = _masks(root, template).get(_case_of(root), [])
    others = set(root.candidates).difference(named.file for named in files)
    names = [named.structure for named in files if not _is_called_scan(named.structure)]
    if any("/" in name for name in others) or any(map(_names_a_source, names)):
        return False
    is_marked = template != STRUCTURE or root.root.name == "segmentations" or len(names) < len(files)
    named = [name for name in names if plain(name) in known and not name.isdecimal()]
    if len(named) > 1:
        return True
    is_marked |= bool(named) and len(names) > 1
    return is_marked and sum(map(_is_word, names)) > len(names) / 2


def _is_word(name: str) -> bool:
    return (len(name) > 1 or not name.isascii()) and not re.search(r"\d", name)


def _is_called_scan(name: str) -> bool:
    return bool(_SCAN.fullmatch(name)) and _is_word(name)  # T1 is a vertebra too


def _names_a_source(stem: str) -> bool:
    """As `rater_a`, `gt2` and `manual_seg` do. `true_lumen` is a structure."""
    letters = " ".join(re.findall(r"[^\W\d_]{2,}", stem))
    return bool(_RATER.search(stem) or (letters and role_words(letters) == words(letters)))


def _are_cases(found: Mapping[str, list[Named]], root: DataRoot) -> bool:
    """Whether these folders are all that the root holds, and none is called a task or has one file named after it."""
    if any(re.search("task|dataset", case, re.IGNORECASE) for case in found):
        return False
    if all(len(files) == 1 and split_name(files[0].file)[0].startswith(case) for case, files in found.items()):
        return False
    return all(name.partition("/")[0] in found for name in root.candidates)


def _content(root: DataRoot, named: Named, limits: Limits) -> Literal["mask", "labels", "scan"]:
    """A file that cannot be read, or holds probabilities, counts as a mask, and is then refused as one."""
    if _is_called_scan(named.structure):
        return "scan"
    file = root.source(named.file)
    try:
        values = label_values(file, limits)
        if values is None and not _SCAN.fullmatch(named.structure) and _holds_shares(file, limits):
            return "mask"
    except BadFileError:
        return "mask"
    if values is not None and len(values) < 2:
        return "mask"
    return "scan" if values is None or has_intensities(file, limits) else "labels"


def _holds_shares(file: Source, limits: Limits) -> bool:
    with open_image(file, limits) as image:
        return not any(np.any(np.abs(image.scaled(piece, np.float64) - 0.5) > 0.51) for piece in image.pieces())


def _require_no_label_map(
    root: DataRoot,
    template: str,
    scans: Mapping[str, list[str]],
    contents: Mapping[str, str],
    limits: Limits,
) -> None:
    """Beside the masks, it could be the reference too."""
    rivals = [name for name, content in contents.items() if content == "labels"]
    if "segmentations/" in template:
        beside = [Named(split_name(name)[0], name) for name in next(iter(scans.values()), ()) if is_image(name)]
        rivals += [named.structure for named in beside if _content(root, named, limits) != "scan"]
    if rivals:
        cause = f"the cases have a mask for each structure and another label map, {CHOOSE_LAYOUT}"
        raise GroundTruthError(Finding(excerpt([template, *rivals]), cause))


def _images_of_cases(
    root: DataRoot, cases: Collection[str], stated: Layout | None, used: Collection[str]
) -> dict[str, list[str]]:
    """The layout's first channel, or else the volumes that have a case's name or lie in a folder of that name."""
    if stated and stated.channels:
        return root.matching(stated.channels[0])
    by_name = {folded(without_ending(case)): case for case in cases}
    found = defaultdict[str, list[str]](list)
    for name in root.images:
        steps = [folded(without_ending(case_id(step))) for step in name.split("/")]
        case = next((by_name[step] for step in steps if step in by_name), None)
        if case and name not in used and steps[0] != ROI and not is_picture(name):
            found[case].append(name)
    return found


def _in_dicom(root: DataRoot, stated: Layout | None, limits: Limits) -> Structures | None:
    """Beside label maps, such files are only what those were made from."""
    names = [name for name in root.files if may_be_dicom(name) and holds_structures(root.source(name))]
    if not names:
        return None
    images = [name for files in root.cases(stated).values() for name in files if is_image(name)]
    if any(_content(root, Named(split_name(name)[0], name), limits) != "scan" for name in images):
        return None
    has_own_folders = all("/" in name for name in names) and len({name.partition("/")[0] for name in names}) > 1
    found = defaultdict[str, list[Named]](list)
    for name in names:
        folder, slash, _ = name.rpartition("/")
        stem = split_unread(name)[0]
        if stated is None:
            is_in_own_folder = has_own_folders or (slash and len(names) == 1 and re.search(r"\d", folder))
            found[name.partition("/")[0] if is_in_own_folder else stem].append(Named("", name))
        elif hit := matcher(re.sub(r"(?i)\.dcm$", "", stated.label))(folder + slash + stem):
            found[hit["case"]].append(Named("", name))
    template = "{case}/*" if has_own_folders else "{case}"
    return Structures(template, found, _images_of_cases(root, found, stated, ())) if found else None


def may_be_dicom(name: str) -> bool:
    """Such files are also called by a number or a UID, with no ending."""
    _, dot, ending = name.lower().rpartition("/")[2].rpartition(".")
    return not dot or ending in ("dcm", "ima") or ending.isdigit()
