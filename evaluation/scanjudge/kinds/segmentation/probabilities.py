"""A prediction with a probability map for each label: which files those are, and how they are read."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from scanjudge.contract.places import Match, PerCase
from scanjudge.contract.readers.images import Volume
from scanjudge.contract.readers.label_maps import LabelRuns
from scanjudge.contract.rules import Assignment, Claim, Expected, Files, Read, Rules, distinct, duplicate
from scanjudge.core.errors import BadFileError, Finding, count, excerpt
from scanjudge.core.limits import Limits
from scanjudge.core.types import Array
from scanjudge.ground_truth.structures import is_background, plain
from scanjudge.io.grid import Grid
from scanjudge.io.ids import Spelling
from scanjudge.io.names import is_image, is_picture, split_name
from scanjudge.io.source import Source
from scanjudge.kinds.segmentation.structures import naming
from scanjudge.kinds.segmentation.submitted import case_folder
from scanjudge.metrics.calibration import most_probable, pieces
from scanjudge.metrics.geometry.runs import Runs, read_only

_WORD = re.compile(r"(?i)(?<![^\W_])(probs?|probabilit(y|ies)|confidence|softmax)([-_. ]?map)?(?![^\W_])")
_NUMBER = re.compile("[0-9]{1,3}")  # a label's; four digits are a channel of the scan
_ROUNDING = 1e-3
_ROUNDING_OF_SUM = 0.02  # several maps, each stored in eight bits


@dataclass(frozen=True)
class SoftLabels(Runs):
    """The predicted labels. `probabilities` has a flat array for each label, in the order of the runs."""

    probabilities: Mapping[int, Array] = field(kw_only=True)


class ProbabilityMaps(LabelRuns):
    """Its files are the label map, if `has_label_map`, and then the labels' maps from the lowest label up."""

    has_label_map: bool = True

    @cached_property
    def names(self) -> dict[int, str]:
        return {label: name for label, name in sorted((self.label_space or {}).items()) if label}

    @cached_property
    def of_label_map(self) -> LabelRuns:
        return LabelRuns(geometry=self.geometry, label_space=self.label_space, label_map=self.label_map)

    @cached_property
    def _of_map(self) -> Volume:
        return Volume(geometry=self.geometry)

    def label_of(self, text: str) -> int | None:
        """Of the map that is called so: None if that is no map's name, and 0 if the task lacks its label."""
        if not _WORD.search(text):
            return None
        name = _subject(text)
        if not name:
            return next(iter(self.names)) if len(self.names) == 1 else 0
        exact = [label for label, known in self.names.items() if known == name]
        alike = [label for label, known in self.names.items() if plain(name) in (plain(known), str(label))]
        fitting = exact or alike
        return fitting[0] if len(fitting) == 1 else 0

    def stem_of(self, label: int) -> str:
        stem = "probability_" + re.sub(r"[/\\]", "_", self.names[label])
        return stem if self.label_of(stem) == label else f"probability_{label}"

    def inspect(self, files: Files, expected: Expected) -> None:
        for place, file in enumerate(files):
            reader = self.of_label_map if self.has_label_map and not place else self._of_map
            with naming(file):
                reader.inspect((file,), expected)

    def read(self, files: Files, expected: Expected) -> Read[Runs]:
        maps: dict[int, Array] = {}
        notices: list[Finding] = []
        for label, file in zip(self.names, files[-len(self.names) :], strict=True):
            with naming(file):
                values_ijk, about_file = self._of_map.voxels((file,), expected)
                maps[label] = _as_probabilities(values_ijk)
            notices += about_file
        with naming(files[-1]):
            _require_room_for_background(list(maps.values()))
        if self.has_label_map:
            with naming(files[0]):
                labels, about_file = self.of_label_map.read(files, expected)
            notices += about_file
        else:
            shape = self.empty(expected).shape
            labels = Runs.from_pieces(shape, (most_probable(maps, piece)[0] for piece in pieces(math.prod(shape))))
        soft = SoftLabels(labels.shape, labels.edges, labels.values, probabilities=MappingProxyType(maps))
        return Read(soft, list(dict.fromkeys(notices)))

    def memory_bytes(self, expected: Expected) -> int:
        return (4 * len(self.names) + 16) * math.prod(self.grid(expected).grid.shape)

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        label_map, *on_grid = super().instructions(grids)
        maps = "A probability map holds values from 0 to 1. In each voxel, all labels' add up to at most 1."
        if not self.has_label_map:
            return [f"{maps} The most probable label counts as predicted.", *on_grid]
        return [label_map.replace("Each file", "`segmentation`", 1), maps, *on_grid]


def _subject(text: str) -> str:
    """What a map of this name says that it is the probability of."""
    return _WORD.sub("", text, count=1).strip("-_. ")


def _as_probabilities(values_ijk: Array) -> Array:
    low, high = float(values_ijk.min()), float(values_ijk.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        raise BadFileError("a probability map holds NaN or infinite values", fix="Give every voxel a value.")
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        fix = "Apply the softmax or sigmoid to logits, and divide percentages or 8-bit values by 100 or 255."
        raise BadFileError("a probability map leaves the range from 0 to 1", f"found {low:.4g} to {high:.4g}", fix)
    flat = values_ijk.T.astype(np.float32, order="C").ravel()
    return read_only(flat.clip(0, 1, out=flat))


def _require_room_for_background(maps: Sequence[Array]) -> None:
    sums = (np.sum([values[piece] for values in maps], axis=0).max() for piece in pieces(maps[0].size))
    if (highest := float(max(sums))) > 1 + _ROUNDING_OF_SUM:
        fix = "A voxel has one label: take the softmax over the labels and the background."
        raise BadFileError("a case's probabilities add up to more than 1", f"{highest:.4g} in one voxel", fix)


def _reader(rules: Rules) -> ProbabilityMaps:
    assert isinstance(rules.reader, ProbabilityMaps)
    return rules.reader


class _Map(NamedTuple):
    case: str
    label: int  # 0 if the task lacks it
    subject: str


def _as_map(name: str, rules: Rules) -> _Map | None:
    """What `c1/probability_liver` or `c1_liver_prob` is the map of."""
    stem = split_name(name)[0]
    if not is_image(name) or rules.names.named(stem):
        return None
    reader, folder = _reader(rules), case_folder(name, rules)
    readings = [(folder[0], stem)] if folder else []
    within = _starting_with_case(stem, rules) or _containing_case(stem, rules)
    if within and (folder is None or folder[0] == within[0]):
        readings.append(within)
    if not readings or not all(_WORD.search(text) for _, text in readings):  # the word may be part of the case's name
        return None
    maps = [_Map(case, reader.label_of(text) or 0, _subject(text)) for case, text in reversed(readings)]
    return max(maps, key=lambda found: found.label)


def _starting_with_case(stem: str, rules: Rules) -> tuple[str, str] | None:
    """The case and the rest, if that names a label's map. It decides where a label's number is also a case's name."""
    for separator in reversed(list(re.finditer("[-_. ]", stem))):
        named, rest = rules.names.named(stem[: separator.start()]), stem[separator.end() :]
        if named and _reader(rules).label_of(rest):
            return named[0], rest
    return None


def _containing_case(stem: str, rules: Rules) -> tuple[str, str] | None:
    found = rules.names.within(stem)
    return (found[0], " ".join(found[1].added)) if found else None


def _is_misnumbered(found: _Map, reader: ProbabilityMaps) -> bool:
    """Whether it has a number that is neither a label's nor the background's. The other maps' may then be off too."""
    if found.case in map(str, reader.names):  # `5_prob_1` may be of an unknown case 5
        return False
    return _NUMBER.fullmatch(found.subject) is not None and int(found.subject) > 0


def _is_of_background(found: _Map) -> bool:
    return not found.label and (found.subject == "0" or is_background(found.subject))


def _unscored(names: Sequence[str]) -> Finding:
    cause = f"{count(len(names), 'file')} went unscored, being no probability map of the task's labels"
    return Finding.general(cause, excerpt(names))


def _names_a_run(subject: str) -> bool:
    """As `fold2` does, unlike a structure's name or number."""
    return re.search("[0-9]", subject) is not None and not _NUMBER.fullmatch(subject)


def _of_other_label(name: str, reader: ProbabilityMaps) -> Finding:
    fix = f"Name each map after one of the task's labels, as `{reader.stem_of(min(reader.names))}`."
    return Finding(name, "a probability map is named after something else than the task's label", fix=fix)


class OneMap(PerCase):
    """The probability map of a task's one label. It may have any name, but for that of another structure's map."""

    def match(self, name: str, rules: Rules) -> Match:
        found = _as_map(name, rules)
        if found and found.label:
            return Match(found.case, Claim.EXACT, spelling=Spelling(("", "probability")))
        return super().match(name, rules)

    def assign(self, files: Sequence[Source], rules: Rules, limits: Limits) -> Assignment:
        maps = {file: found for file in files if (found := _as_map(file.name, rules))}
        with_label = {found.case for found in maps.values() if found.label}
        spare = {file for file, found in maps.items() if found.case in with_label and _is_of_background(found)}
        assignment = super().assign([file for file in files if file not in spare], rules, limits)
        if spare:
            assignment.notices.append(_unscored(sorted(file.name for file in spare)))
        for case, (file,) in list(assignment.cases.items()):
            found = _as_map(file.name, rules)
            is_of_other = found and not found.label and not _names_a_run(found.subject)
            if is_of_other or (is_background(split_name(file.name)[0]) and not is_background(case)):
                assignment.fail(case, [_of_other_label(file.name, _reader(rules))])
        for file in files:
            if file.name.lower().endswith(".npz") and self.match(file.name, rules).case in assignment.cases:
                cause = "the probabilities seem to be in an .npz file, which is not read"
                fix = "Save the label's probability map as an image, and send only that."
                assignment.problems.append(Finding(file.name, cause, fix=fix))
        return assignment


class PerLabel(PerCase):
    """A probability map for each label of each case. A case's label map is matched as in any task."""

    def match(self, name: str, rules: Rules) -> Match:
        found = _as_map(name, rules)
        return Match(found.case, Claim.EXACT) if found else super().match(name, rules)

    def name_of_output(self, stem: str, output: str, suffix: str, rules: Rules) -> str:
        name = split_name(output.rstrip("/"))[0]
        return stem + suffix if _reader(rules).label_of(name) is None else f"{stem}/{name}{suffix}"

    def assign(self, files: Sequence[Source], rules: Rules, limits: Limits) -> Assignment:
        reader = _reader(rules)
        maps = defaultdict[tuple[str, int], list[Source]](list)
        others, unscored, misnumbered = [], [], []
        for file in files:
            found = _as_map(file.name, rules)
            is_preview = is_picture(file.name) and not rules.has_pictures
            if found and found.label and not is_preview:
                maps[found.case, found.label].append(file)
            elif found and not is_preview and _is_misnumbered(found, reader):
                misnumbered.append(file.name)
            elif reader.has_label_map and not found:
                others.append(file)
            else:
                unscored.append(file.name)
        if reader.has_label_map:
            assignment = PerCase().assign(others, rules.model_copy(update={"reader": reader.of_label_map}), limits)
        else:
            assignment = Assignment(dict.fromkeys(rules.cases, ()))
        for case in rules.cases:
            _add_maps(case, {label: distinct(maps[case, label]) for label in reader.names}, assignment, reader)
        assignment.problems += [_of_other_label(name, reader) for name in misnumbered]
        if unscored:
            assignment.notices.append(_unscored(unscored))
        return assignment

    def instruction(self, rules: Rules) -> str:
        reader = _reader(rules)
        stems = ["segmentation"] if reader.has_label_map else []
        names = ", ".join(f"`{stem}`" for stem in [*stems, *map(reader.stem_of, reader.names)])
        ending = ".tif" if rules.has_pictures else ".nii.gz"
        return f"A folder `<case>` for each of the {count(len(rules.cases), 'case')}, with {names}, each as `{ending}`."

    def example_name(self, rules: Rules) -> str | None:
        reader = _reader(rules)
        ending = ".tif" if rules.has_pictures else ".nii.gz"
        return next((f"{case}/{reader.stem_of(min(reader.names))}{ending}" for case in rules.cases), None)


def _add_maps(case: str, maps: Mapping[int, list[Source]], assignment: Assignment, reader: ProbabilityMaps) -> None:
    assignment.problems += [duplicate(case, files) for files in maps.values() if len(files) > 1]
    if lacking := [reader.stem_of(label) for label, files in maps.items() if not files]:
        fix = "Send a map for each label in the case's folder, under just that name, if need be one of zeros."
        missing = Finding(case, "probability maps are missing", excerpt(lacking), fix)
        assignment.fail(case, assignment.failed.get(case) or [missing])
    elif case in assignment.cases:
        assignment.cases[case] += tuple(files[0] for files in maps.values())
