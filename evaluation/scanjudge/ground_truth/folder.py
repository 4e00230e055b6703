"""One task's place in the ground truth, with its settings read but not yet interpreted."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from scanjudge.core.errors import Finding, GroundTruthError, MissingDataError, count, excerpt
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.ground_truth.groups import GROUPS_FILE
from scanjudge.ground_truth.layouts import (
    CHOOSE_LAYOUT,
    IMAGES,
    RATER,
    ROI,
    TRAINING,
    DataRoot,
    Layout,
    as_layout,
    find_case_list,
    in_split,
    matcher,
    read_splits,
    require_splits,
    side_folder_of,
    splits_by_folder,
    unlike_raters,
    without_suffix,
)
from scanjudge.ground_truth.structures import Structures, find_structures
from scanjudge.ground_truth.task_files import (
    DATASET_FILE,
    MANIFEST_FILE,
    Dataset,
    TaskFiles,
    TaskInfo,
    has_task_files,
    read_dataset,
)
from scanjudge.io.folders import children
from scanjudge.io.ids import UNKNOWN, Ids, folded
from scanjudge.io.names import is_picture, split_name, split_unread, without_ending
from scanjudge.io.source import Source

_NO_CASES = (MANIFEST_FILE, GROUPS_FILE, DATASET_FILE)


@dataclass(frozen=True)
class TaskFolder:
    """`home` has the task files and `data` the references. They differ for a bundle or mounted volumes."""

    data: Path
    home: Path
    layout: Layout | None = None
    split: str = "test"
    allow_empty: bool = False  # the references will be mounted later
    reveal: bool = False  # only the organiser reads the errors
    initialising: bool = False  # `init` is about to write the task files
    assumed: dict[str, str | None] = field(default_factory=dict)  # for what task.yaml leaves open
    overrides: dict[str, Any] = field(default_factory=dict)  # options that replace settings
    home_is_baked: bool = False  # `home` is the image's own, and `data` was mounted in its place
    takes_structures: bool = False  # its kind reads named masks; they are also looked for while the kind is open
    on_platform: bool = False  # the predictions come from strangers
    limits: Limits = DEFAULT_LIMITS  # for reading the references
    reserved: tuple[str, ...] = ()  # the templates of the kind's further inputs
    lone_prediction: Source | None = None  # of one pair: it is that case's, whatever it is called

    @cached_property
    def files(self) -> TaskFiles:
        return TaskFiles.read(self.home)

    def taking_structures(self) -> Self:
        """Without reading the task files again."""
        folder = replace(self, takes_structures=True)
        vars(folder)["files"] = self.files
        return folder

    @cached_property
    def info(self) -> TaskInfo:
        info = self.files.info
        return info.model_copy(update={name: value for name, value in self.assumed.items() if not getattr(info, name)})

    @cached_property
    def id(self) -> str:
        return self.info.id or re.sub(r"[^\w .+-]", "_", self.home.resolve().name) or "task"

    @cached_property
    def raw_spec(self) -> dict[str, Any]:
        return self.files.spec()

    @cached_property
    def root(self) -> DataRoot:
        return DataRoot(self.data.absolute(), reserved=self.reserved)

    @property
    def stated_layout(self) -> Layout | None:
        return self.layout or as_layout(self.info.layout)

    @cached_property
    def layout_in_use(self) -> Layout | None:
        if self.structures and not self.stated_layout:
            return Layout((), self.structures.template)
        return self.stated_layout or self.root.detect()

    @cached_property
    def structures(self) -> Structures | None:
        """If the references name their structures. `references` then has the first file of each case."""
        if (self.info.kind and not self.takes_structures) or "instance" in (self.info.mode or ""):
            return None
        if not self.stated_layout and self.root.detect():
            return None
        settings = self.raw_spec | self.overrides
        labels, regions = settings.get("label_space"), settings.get("eval_regions")
        known = [
            *(labels.values() if isinstance(labels, dict) else ()),
            *(regions if isinstance(regions, dict) else ()),
        ]
        found = find_structures(self.root, self.stated_layout, list(map(str, known)), self.limits)
        if found and self._case_list and not self.stated_layout:
            listed = {case for cases in read_splits(self._case_list).values() for case in cases}
            stems = {split_name(named.file)[0] for files in found.files.values() for named in files}
            if listed & stems and listed.isdisjoint(found.files):
                return None
        return found

    @cached_property
    def dataset(self) -> Dataset | None:
        return read_dataset(self.data, self.home)

    @cached_property
    def _case_list(self) -> Path | None:
        """A bundle's comes first. An image's was made for other data than what is mounted."""
        return find_case_list(*((self.data, self.home) if self.home_is_baked else (self.home, self.data)))

    @cached_property
    def _list_chooses(self) -> bool:
        """A benchmark's case list chooses among the data. A task's own list must account for every reference."""
        if self._case_list is None or self.home_is_baked:
            return False
        is_beside_data = self._case_list.parent == self.data
        return not (is_beside_data and (self.home == self.data or has_task_files(self.data)))

    @cached_property
    def splits(self) -> dict[str, list[str]] | None:
        """As the case list spells them or, without one, as nnU-Net's folders have them."""
        if self._case_list:
            return read_splits(self._case_list)
        by_folder = splits_by_folder(self._files_by_case) if self.layout_in_use else None
        if by_folder is None and self.split != "test":
            return require_splits(self.data, self.home)
        return by_folder

    @cached_property
    def listed_cases(self) -> list[str] | None:
        return sorted(self.splits[self.split]) if self.splits and self._case_list else None

    def select_cases(self, found: Collection[str], spare: Collection[str] = ()) -> list[str]:
        """Those of the references' ids that are to be scored, sorted. The list may also name `spare` ones."""
        if self.splits is None or not found:
            return sorted(found)
        ids = Ids(sorted({*found, *spare}))
        listed = self.splits[self.split]
        others = [case for cases in self.splits.values() if cases is not listed for case in cases]
        places = ids.places([*listed, *others])
        if absent := [case for case, place in zip(listed, places, strict=False) if place == UNKNOWN]:
            raise self._list_fault(f"lists {count(len(absent), 'case')} without a reference file", absent)
        chosen = Counter(ids.cases[place] for place in places[: len(listed)])
        if twice := [case for case, times in chosen.items() if times > 1]:
            raise self._list_fault("lists a case twice", twice)
        unlisted = sorted(set(found).difference(ids.cases[place] for place in places if place != UNKNOWN))
        if unlisted and not self._list_chooses:
            fix = f' In {MANIFEST_FILE}, list each under "test" to score it, or under "train" to leave it out.'
            raise self._list_fault(f"does not list {count(len(unlisted), 'reference')}", unlisted, fix)
        return sorted(chosen)

    def _list_fault(self, cause: str, cases: Collection[str], fix: str = "") -> MissingDataError:
        names = f": {excerpt(cases)}." if self.reveal else ". `scanjudge prepare` names them."
        return MissingDataError(f"Task {self.id}: the manifest {cause}{names}{fix}")

    @cached_property
    def references(self) -> dict[str, Source]:
        """Case id -> image, in case order: those of the manifest if there is one, else all."""
        for name in self._unread:
            if self._is_meant_as_reference(name):
                cause = f"a reference is in a format that cannot be read, {split_unread(name)[1]}"
                raise GroundTruthError(Finding(name, cause, fix="Convert it to .nii.gz, .mha or .png, or remove it."))
        files = self._files_by_case
        # A case list can also name the files of training/.
        training = {} if self.layout_in_use else self.root.side_images(TRAINING)
        if self.listed_cases and self.root.candidates and not files:
            raise self._list_fault("lists cases without a reference file", self.listed_cases)
        references = {}
        for case in self.select_cases(files, spare=training):
            names = files.get(case) or training[case]
            if self.layout_in_use:
                names = in_split(names, self.split) or names
            if len(names) > 1 and not self.has_raters:
                cause = f"a case has several reference files, {CHOOSE_LAYOUT}"
                if template := self.root.series_template():
                    raise GroundTruthError(Finding(case, f"{cause}: here, '{template}'", excerpt(names)))
                raise GroundTruthError(Finding(case, cause, excerpt(names), "Or keep one."))
            references[case] = self.root.source(names[0])
        return references

    @property
    def has_raters(self) -> bool:
        """`references` then has the first rater's file of each case."""
        return self.stated_layout is not None and RATER in self.stated_layout.label

    @cached_property
    def raters(self) -> dict[str, tuple[Source, ...]]:
        """Case id -> each rater's reference. Without raters in the layout, that is the case's one."""
        if not (self.stated_layout and self.has_raters):
            return {case: (file,) for case, file in self.references.items()}
        fits = matcher(self.stated_layout.label)
        found = {}
        for case in self.references:
            names = in_split(self._files_by_case[case], self.split) or self._files_by_case[case]
            raters = {hit["rater"] for name in names if (hit := fits(without_suffix(name)))}
            if len(raters) < len(names):
                raise GroundTruthError(Finding(case, "a rater has several files", excerpt(names), "Keep one."))
            if others := unlike_raters(raters):
                cause = (
                    "a file fits {rater}, but its name suggests a consensus or a copy. Move it away or, if it is a "
                    "rater's, name it as the others are"
                )
                raise GroundTruthError(Finding(f"{excerpt(others)} of {case}", cause))
            found[case] = tuple(map(self.root.source, names))
        return found

    @cached_property
    def _unread(self) -> list[str]:
        return [] if self.structures and self.structures.in_dicom else self.root.unread(self.layout_in_use)

    def _is_meant_as_reference(self, unread: str) -> bool:
        """A JPEG among volumes is a figure, and among a classification's labels one of its inputs."""
        stem = split_unread(unread)[0]
        if self.has_raters and not is_picture(unread):
            return True
        if not self.root.candidates:
            return False
        if stem in (self.listed_cases or ()):
            return stem not in self._files_by_case
        if self._list_chooses or any(stem in cases for cases in (self.splits or {}).values()):
            return False
        if without_ending(stem) in self._bare_cases:  # the scan beside its mask
            return False
        return is_picture(self.root.candidates[0]) or not is_picture(unread)

    @cached_property
    def _files_by_case(self) -> dict[str, list[str]]:
        if not self.structures:
            return self.root.cases(self.layout_in_use)
        most = None if self.structures.in_dicom else 1
        return {case: [named.file for named in files[:most]] for case, files in self.structures.files.items()}

    @cached_property
    def _bare_cases(self) -> set[str]:
        return set(map(without_ending, self._files_by_case))

    def side_files(self, side_folder: str) -> dict[str, Source]:
        """Case id -> its image in a folder beside the references, for the cases that have one."""
        by_stem = self.root.side_images(side_folder)
        by_id = _by_case(by_stem, self._files_by_case | self.references)
        by_bare_stem = defaultdict[str, list[str]](list)
        for stem, names in by_stem.items():
            by_bare_stem[folded(without_ending(stem))] += names
        found = {case: by_id.get(case) or by_bare_stem[folded(without_ending(case))] for case in self.references}
        return self._one_each(found, f"in {side_folder}/")

    def _one_each(self, files: Mapping[str, list[str]], where: str) -> dict[str, Source]:
        for case, names in files.items():
            if len(names) > 1:
                raise GroundTruthError(Finding(case, f"a case has several files {where}", excerpt(names), "Keep one."))
        return {case: self.root.source(names[0]) for case, names in files.items() if names}

    @cached_property
    def has_rois(self) -> bool:
        """Also if only the image has that folder: its settings were meant for regions of interest."""
        folders = (self.data, self.home) if self.home_is_baked else (self.data,)
        return any(path.name.lower() == ROI and path.is_dir() for folder in folders for path in children(folder))

    def reference_files(self, template: str, suffix: str) -> dict[str, Source]:
        """As `references`, for files that are no images. A stated layout replaces the template."""
        found = self.root.matching(self.stated_layout.label if self.stated_layout else template, suffix)
        by_case = {case: names for case, names in found.items() if names[0].lower() not in _NO_CASES}
        return self._one_each({case: by_case[case] for case in self.select_cases(by_case)}, f"that fit {template}")

    def files_at(self, template: str, suffix: str, cases: Sequence[str]) -> dict[str, Source]:
        """Each case's file of a further input, such as `roi/{case}`."""
        side_folder = None if suffix else side_folder_of(template)
        if side_folder and self.references:
            found = self.side_files(side_folder)
        else:
            root = self.root if suffix else replace(self.root, reserved=())
            fitting = root.matching(template, suffix)
            found = self._one_each(_by_case(fitting, cases), f"that fit {template}")
            used = {file.name for file in found.values()}
            spare = [name for names in fitting.values() for name in names if name not in used]
            if (spare := [name for name in spare if name.lower() not in _NO_CASES]) and cases and self.splits is None:
                cause = f"a file fits {template}, but the first of its case's inputs is missing"
                raise GroundTruthError(Finding(excerpt(spare), cause, fix="Add that input, or remove the file."))
        if lacking := [case for case in cases if case not in found]:
            what = "a region of interest" if side_folder == ROI else f"a case's file {template}"
            fix = f"Add {template.replace('{case}', '<case>')}."
            raise GroundTruthError(Finding(excerpt(lacking), f"{what} is missing", fix=fix))
        return found

    def unchosen_cases(self) -> list[str]:
        """The references that a benchmark's case list has in neither split."""
        if not (self._list_chooses and self.splits):
            return []
        ids = Ids(sorted(self._files_by_case))
        places = set(ids.places([case for cases in self.splits.values() for case in cases]))
        return [case for place, case in enumerate(ids.cases) if place not in places]

    def unlisted(self) -> list[Finding]:
        """Notices of whatever looks like a case and is not scored."""
        left_out: dict[str, Collection[str]] = {}
        if self._list_chooses:
            left_out[f"not in {MANIFEST_FILE}"] = self.unchosen_cases()
        elif self.splits is None and self.layout_in_use and self.layout_in_use.has_case_folders:
            folders = {name.partition("/")[0] for name in self.root.candidates if "/" in name}
            left_out["no label map in the case's folder"] = folders - self._files_by_case.keys()
        if self.root.candidates:
            left_out["in a format that cannot be read"] = self._unread
        notices = []
        for reason, names in left_out.items():
            if names:
                cause = f"{count(len(names), 'reference')} in task {self.id} left out: {reason}"
                notices.append(Finding.general(cause, excerpt(sorted(names)) if self.reveal else ""))
        if self.splits is not None or self.layout_in_use:
            return notices
        for side_folder in (TRAINING, IMAGES, ROI):
            if others := {without_ending(stem) for stem in self.root.side_images(side_folder)} - self._bare_cases:
                cause = f"{side_folder}/ of task {self.id} holds {count(len(others), 'image')}, not scored as cases"
                notices.append(Finding.general(cause))
        return notices

    def require_cases(self, found: int) -> None:
        if not found and not self.allow_empty:
            raise MissingDataError(f"Task {self.id} has no ground-truth cases. Mount them, or check --ground-truth.")


def _by_case(files: Mapping[str, list[str]], cases: Collection[str]) -> dict[str, list[str]]:
    """`files`, under the ids of `cases` however their keys spell those. Files of no case are left out."""
    ids = Ids(cases)
    found = defaultdict[str, list[str]](list)
    for names, place in zip(files.values(), ids.places(list(files)), strict=True):
        if place != UNKNOWN:
            found[ids.cases[place]] += names
    return found
