"""Where a data set keeps each case's images and labels, and which cases manifest_test.json puts in each split."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from scanjudge.core.errors import BadFileError, Finding, GroundTruthError, MissingDataError, UsageError, excerpt
from scanjudge.core.schema import plain_keys, settings_file
from scanjudge.ground_truth.task_files import MANIFEST_FILE
from scanjudge.io.dicom import dicom_folders
from scanjudge.io.folders import find_file, list_files
from scanjudge.io.images import image_at
from scanjudge.io.names import is_image, names_labels, split_name, split_unread
from scanjudge.io.source import Source
from scanjudge.io.text import parse_json


@dataclass(frozen=True)
class Layout:
    """Paths below the data root, in which `{case}` stands for the case id and `?` for any one character.

    `*` stands for any part of one name. The file ending may be left out. A channel template with `{channel}`
    stands for every numbered file, a label template with `{structure}` for a mask of each structure, and one with
    `{rater}` for a reference by each rater.
    """

    channels: tuple[str, ...]
    label: str

    @property
    def has_case_folders(self) -> bool:
        return self.label.startswith("{case}/")


LAYOUTS = {
    "brats": Layout(tuple(f"{{case}}/{{case}}-{kind}" for kind in ("t1n", "t1c", "t2w", "t2f")), "{case}/{case}-seg"),
    "nnunet": Layout(("imagesT?/{case}_{channel}",), "labelsT?/{case}"),
    "decathlon": Layout(("imagesT?/{case}",), "labelsT?/{case}"),
    "kits": Layout(("{case}/imaging",), "{case}/segmentation"),
    "brats2021": Layout(
        tuple(f"{{case}}/{{case}}_{kind}" for kind in ("t1", "t1ce", "t2", "flair")), "{case}/{case}_seg"
    ),
}
ROI, TRAINING, IMAGES, PACK = "roi", "training", "images", "participants"
SIDE_FOLDERS = (ROI, TRAINING, IMAGES, PACK)  # beside the references, they hold neither cases nor tasks
RATER = "{rater}"
_COMBINED = re.compile(
    r"(?i)consensus|staple|majority|fus(ed|ion)|merged|combined|union|intersection"
    r"|^(all|mean|average|final|gt|ref(erence)?|(ground.?)?truth)$"
)
CHOOSE_LAYOUT = "so --layout, or `layout` in task.yaml, must say which is the reference"
_EXAMPLE = "a template such as 'masks/{case}_gt'"
Templates = str | Layout | Mapping[str, Any] | None


def as_layout(templates: Templates) -> Layout | None:
    """Text is a layout's name, or templates with commas between them: any channels, and last the label's."""
    if templates is None or isinstance(templates, Layout):
        return templates
    if isinstance(templates, str) and "{" in templates:
        *channels, label = (text.strip().replace("\\", "/").removeprefix("./") for text in templates.split(","))
        templates = {"channels": channels, "label": label}
    if isinstance(templates, str):
        name = re.sub(r"[-_ ]", "", templates.lower())
        if name not in LAYOUTS:
            raise UsageError(f"Unknown layout {templates!r}; choose from {excerpt(LAYOUTS)}, or give {_EXAMPLE}.")
        return LAYOUTS[name]
    if set(templates) not in ({"channels", "label"}, {"images", "label"}):
        raise UsageError('templates should be a layout name or {"channels": [...], "label": ...}.')
    given: Any = templates.get("channels", templates.get("images"))
    layout = Layout((given,) if isinstance(given, str) else tuple(given), templates["label"])
    if not all("{case}" in template for template in (*layout.channels, layout.label)):
        raise UsageError("Every template must contain {case}.")
    if RATER in layout.label and "{structure}" in layout.label:
        raise UsageError("A template cannot have both {rater} and {structure}. Give each rater one label map.")
    return layout


def matcher(template: str) -> Callable[[str], re.Match[str] | None]:
    pattern = re.escape(without_suffix(template)).replace(r"\?", "[^/]").replace(r"\{channel\}", r"\d{4}")
    pattern = pattern.replace(r"\*", "[^/]*")
    rater = f"(?P<rater>(?!(?i:{'|'.join(SIDE_FOLDERS)})/)[^/]+)"
    pattern = pattern.replace(r"\{rater\}", rater, 1).replace(r"\{rater\}", "(?P=rater)")
    # Where one name has both, as `case_01_kidney_left` does, the structure starts at its first word.
    case = "(?P<case>[^/]+?)" if "{structure}" in template else "(?P<case>[^/]+)"
    start = "" if "/{structure}" in template else r"(?!\d)"
    pattern = pattern.replace(r"\{structure\}", f"(?P<structure>{start}[^/]+)", 1)
    pattern = pattern.replace(r"\{case\}", case, 1).replace(r"\{case\}", "(?P=case)")
    return re.compile(pattern).fullmatch


def without_suffix(name: str) -> str:
    folder, slash, _ = name.rpartition("/")
    return folder + slash + split_name(name)[0]


def unlike_raters(raters: Collection[str]) -> list[str]:
    """The names that say that they combine others, add to another's, or stand out from a series such as r1 and r2."""
    forms = {name: re.sub(r"[^\W\d_]+", "a", re.sub(r"\d+", "0", name)) for name in raters}
    uses = Counter(forms.values())
    has_series = any(times > 1 for form, times in uses.items() if "0" in form)
    odd = {name for name in raters if has_series and uses[forms[name]] == 1}
    extended = {name for name in raters for other in raters if re.match(rf"{re.escape(other)}[\W_]", name)}
    return sorted({*filter(_COMBINED.search, raters), *odd, *extended})


def side_folder_of(template: str) -> str | None:
    """`roi` for `roi/{case}`, and so for the other side folders."""
    return next((folder for folder in SIDE_FOLDERS if template == folder + "/{case}"), None)


def _top_folder(name: str) -> str:
    return name.partition("/")[0].lower() if "/" in name else ""


def _by_stem(names: list[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name in names:
        found[split_name(name)[0]].append(name)
    return dict(found)


@dataclass(frozen=True)
class DataRoot:
    root: Path
    set_aside: tuple[str, ...] = ()  # side folders that hold no references even if there are none elsewhere
    reserved: tuple[str, ...] = ()  # the templates of a kind's further inputs, whose files are no cases

    @cached_property
    def _all_files(self) -> list[str]:
        return list_files(self.root)

    @cached_property
    def files(self) -> list[str]:
        matchers = [matcher(template) for template in self.reserved]
        return [name for name in self._all_files if not any(fits(without_suffix(name)) for fits in matchers)]

    @cached_property
    def images(self) -> list[str]:
        """Every image below the root. A folder of DICOM slices is one image."""
        return sorted([*filter(is_image, self.files), *dicom_folders(self.root, self.files)])

    def source(self, name: str) -> Source:
        return image_at(name, self.root / name)

    @cached_property
    def candidates(self) -> list[str]:
        """The images that may be references. If only `images/` or `training/` holds any, those are."""
        if outside := [name for name in self.images if _top_folder(name) not in SIDE_FOLDERS]:
            return outside
        inside = (self._inside(folder) for folder in (IMAGES, TRAINING) if folder not in self.set_aside)
        return next(filter(None, inside), [])

    def _inside(self, folder: str) -> list[str]:
        return [name for name in self.images if _top_folder(name) == folder]

    def side_images(self, folder: str) -> dict[str, list[str]]:
        """File stem -> the images of that stem in one of the side folders."""
        return _by_stem(self._inside(folder))

    def unread(self, layout: Layout | None) -> list[str]:
        """Images that lie where a reference would, in a format that cannot be read, without a readable twin."""
        known = {*self.images, *map(without_suffix, self.images)}
        aside = set(SIDE_FOLDERS).difference(map(_top_folder, self.candidates))
        fits = matcher(layout.label) if layout else lambda name: _top_folder(name) not in aside
        unread = []
        for name in self.files:
            stem, suffix = split_unread(name)
            folder, slash, _ = name.rpartition("/")
            if suffix and fits(folder + slash + stem) and known.isdisjoint((folder, folder + slash + stem)):
                unread.append(name)
        if not unread:
            return []
        data_files = {data.path for name in self.images if is_image(name) for data in self.source(name).companions}
        return [name for name in unread if (self.root / name).absolute() not in data_files]

    def matching(self, template: str, suffix: str = "") -> dict[str, list[str]]:
        """Case id -> the files with this ending, or else the images, that fit the template, in name order."""
        if suffix:
            template = re.sub(f"{re.escape(suffix)}$", "", template, flags=re.IGNORECASE)
            stems = {name: name[: -len(suffix)] for name in self._all_files if name.lower().endswith(suffix)}
        else:
            names = self.candidates if template.startswith("{case}/") else self.images
            stems = {name: without_suffix(name) for name in names}
        fits = matcher(template)
        found = defaultdict(list)
        for name, stem in stems.items():
            if hit := fits(stem):
                found[hit["case"]].append(name)
        return dict(found)

    def detect(self, by_images: bool = False) -> Layout | None:
        """The layout that this data follows, if any. With `by_images`, the labels may be absent."""
        labelled = [layout for layout in LAYOUTS.values() if self.matching(layout.label)]
        possible = LAYOUTS.values() if by_images and not labelled else labelled
        complete = [layout for layout in possible if self._has_images(layout)]
        # Without its images, `c1/c1_seg` is a plain file in a folder, and stored case lists call it `c1_seg`.
        certain = [layout for layout in labelled if layout not in (LAYOUTS["brats2021"], LAYOUTS["kits"])]
        fitting = complete or certain
        templates = sorted({layout.label for layout in fitting if layout in labelled})
        if len(templates) > 1:
            raise GroundTruthError(Finding(excerpt(templates), f"the files follow several layouts, {CHOOSE_LAYOUT}"))
        return fitting[0] if fitting else self._case_folders()

    def _case_folders(self) -> Layout | None:
        """`<case>/segmentation`, `<case>/mask` and the like."""
        stems = [split_name(name)[0] for name in self.candidates if name.count("/") == 1]
        label_names = sorted(set(filter(names_labels, stems)))
        if len(label_names) > 1:
            cause = f"the cases' folders have label maps under several names, {CHOOSE_LAYOUT}"
            raise GroundTruthError(Finding(excerpt(label_names), cause))
        return Layout(("{case}/imag*",), "{case}/" + label_names[0]) if label_names else None

    def series_template(self) -> str | None:
        """`{case}/*/*` or the like, if each top folder holds one DICOM series, all at one depth, as TCIA gives them."""
        depths = {name.count("/") for name in self.candidates}
        has_one_each = len(set(map(_top_folder, self.candidates))) == len(self.candidates)
        if len(depths) != 1 or not has_one_each or any(map(is_image, self.candidates)):
            return None
        return "{case}" + "/*" * depths.pop()

    def _has_images(self, layout: Layout) -> bool:
        # A Decathlon case may itself end in four digits, so nnU-Net's images must belong to labelled cases.
        images, labels = self.matching(layout.channels[0]), self.matching(layout.label)
        return bool(images.keys() & labels.keys() if labels else images)

    def cases(self, layout: Layout | None) -> dict[str, list[str]]:
        """Case id -> its reference files. Without a layout every candidate, at any depth, is a reference."""
        return self.matching(layout.label) if layout else _by_stem(self.candidates)


SPLITS = ("train", "test")
_FOLDERS = {"train": "labelsTr/", "test": "labelsTs/"}
_FORM = 'Write it as {"train": [ids], "test": [ids]}.'


def check_split(split: str) -> None:
    if split not in SPLITS:
        raise UsageError(f"Unknown split {split!r}; choose from {excerpt(SPLITS)}.")


def find_case_list(*folders: Path) -> Path | None:
    """In the first of `folders` that has one."""
    return next(filter(None, (find_file(folder, MANIFEST_FILE) for folder in folders)), None)


def read_splits(path: Path) -> dict[str, list[str]]:
    with settings_file(path.name):
        data = parse_json(path.read_bytes())
        if not isinstance(data, dict) or len({key.strip().lower() for key in data}) < len(data):
            raise BadFileError("file is not a manifest", fix=_FORM)
        data = plain_keys(data)
        if data.pop("format", 1) not in (1, "1"):
            raise BadFileError("file has a format that this version does not know")
        if unknown := set(data) - set(SPLITS):
            raise BadFileError("file has an unknown key", excerpt(sorted(unknown)), _FORM)
        return {split: _ids(data.get(split) or [], split) for split in SPLITS}


def require_splits(*folders: Path) -> dict[str, list[str]]:
    path = find_case_list(*folders)
    if path is None:
        raise MissingDataError(f"No {MANIFEST_FILE} was found in the bundle or in the data root. {_FORM}")
    return read_splits(path)


def splits_by_folder(files: Mapping[str, Sequence[str]]) -> dict[str, list[str]] | None:
    """nnU-Net's splits, from each case's files. If labelsTr stands alone, it is also what is tested."""
    train, test = ([case for case, names in files.items() if in_split(names, split)] for split in SPLITS)
    return {"train": sorted(train), "test": sorted(test or train)} if train else None


def in_split(names: Sequence[str], split: str) -> list[str]:
    return [name for name in names if name.startswith(_FOLDERS[split])]


def _ids(entries: object, split: str) -> list[str]:
    if not isinstance(entries, list) or not all(type(entry) in (str, int) for entry in entries):
        raise BadFileError(f"{split} is not a list of case ids", fix=_FORM)
    ids = [split_name(str(entry))[0] for entry in entries if str(entry).strip()]
    if len(set(ids)) < len(ids):
        raise BadFileError(f"{split} lists a case twice", fix="List each case once.")
    return ids
