"""A layout that nobody stated is a guess. It stands only if no other image could be the reference."""

import re
from collections.abc import Iterable

import numpy as np

from scanjudge.core.errors import BadFileError, Finding, GroundTruthError, excerpt
from scanjudge.core.limits import Limits
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import CHOOSE_LAYOUT, Layout
from scanjudge.io.images import open_image
from scanjudge.io.names import is_picture, split_name, without_ending
from scanjudge.io.source import Source

_MOST_LABELS = 200  # more distinct values than any label set in use: an image, or instance ids
_NUMBERED_IMAGE = re.compile(r".+_\d{4}_\d{4}")  # Learn2Reg's: a patient's number, then the fixed or moving image's


def holds_labels(file: Source, limits: Limits) -> bool:
    """Whether an image has only a few whole values, none of them negative."""
    seen = np.empty(0)
    with open_image(file, limits) as image:
        for piece in image.pieces():
            changes = piece[np.flatnonzero(piece[1:] != piece[:-1])]
            seen = np.union1d(seen, image.scaled(np.append(changes, piece[-1]), np.float64))
            if seen.size > _MOST_LABELS or seen[0] <= -0.5:
                return False
    return bool(np.all(np.abs(seen - np.rint(seen)) < 0.25))


def require_one_reading(folder: TaskFolder, *, of_label_maps: bool) -> None:
    """Another label map could be the reference of a kind that scores label maps, and any other image of the rest."""
    if folder.layout or folder.info.layout or not folder.references:
        return
    layout = folder.layout_in_use
    if layout is None:
        _require_distinct_cases(folder.references)
        return
    has_case_folders = layout.label.startswith("{case}/")
    if of_label_maps and not has_case_folders:
        if folder.dataset:
            return
        if all(map(_NUMBERED_IMAGE.fullmatch, folder.references)):
            cause = (
                "the labels are numbered as a registration's fixed and moving images are. To score each as a case, "
                "give `--layout decathlon`, or that `layout` in task.yaml"
            )
            raise GroundTruthError(Finding(layout.label, cause))
    others = _other_images(folder, layout, layout.channels if of_label_maps else ())
    rivals = list(others)
    if of_label_maps:
        rivals = [template for template, name in others.items() if _is_label_map(folder, name)]
        # A mask beside several scans may just as well bound a synthesis of one from the other.
        if not rivals and has_case_folders and len(others) > 1 and not folder.info.kind:
            rivals = list(others)
    if rivals:
        cause = f"each of several files could be a case's, {CHOOSE_LAYOUT}"
        raise GroundTruthError(Finding(excerpt([layout.label, *rivals]), cause))


def _require_distinct_cases(cases: Iterable[str]) -> None:
    """`c1` beside `c1_mask` is one case with two files."""
    first_of: dict[str, str] = {}
    for case in cases:
        first = first_of.setdefault(without_ending(case), case)
        if first != case:
            ending = max(first, case, key=len).removeprefix(without_ending(case))
            cause = f"several files seem to be one case's, {CHOOSE_LAYOUT}"
            raise GroundTruthError(Finding(f"{first}, {case}", cause, fix=f"For example: --layout '{{case}}{ending}'."))


def _other_images(folder: TaskFolder, layout: Layout, channels: Iterable[str]) -> dict[str, str]:
    """A template for each sort of image that is neither reference nor channel, with one file of that sort."""
    root = folder.root
    cases = root.cases(layout)
    used = set[str]()
    for template in (layout.label, *channels):
        used.update(*root.matching(template).values())
    has_pictures = is_picture(next(iter(folder.references.values())).name)
    others: dict[str, str] = {}
    for name in root.candidates:
        top, *below = name.split("/")
        if name in used or is_picture(name) != has_pictures or (top in cases and len(below) > 1):
            continue
        if not below:
            template = "{case}"
        elif layout.label.startswith("{case}/"):
            stem = re.sub(rf"^{re.escape(top)}(?![^\W_])", "{case}", split_name(name)[0])
            template = "/".join(["{case}", *below[:-1], stem])
        else:
            template = name.rpartition("/")[0] + "/{case}"
        others.setdefault(template, name)
    return others


def _is_label_map(folder: TaskFolder, name: str) -> bool:
    try:
        return holds_labels(folder.root.source(name), folder.limits)
    except BadFileError:
        return False
