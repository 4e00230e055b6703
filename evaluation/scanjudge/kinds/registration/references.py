"""Finds and reads what the ground truth has on a pair's two images. Each side lies on a grid of its own."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from pydantic import SkipValidation

from scanjudge.contract.readers.label_maps import LabelRuns
from scanjudge.contract.rules import Assignment, Claim, Expected, Files, Place, Read, Reader, Rules
from scanjudge.core.errors import BadFileError, Finding, GroundTruthError, excerpt
from scanjudge.core.limits import Limits
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.grid import Grid
from scanjudge.io.ids import case_id
from scanjudge.io.images import read_header
from scanjudge.io.placement import ReferenceGrid
from scanjudge.io.source import Source
from scanjudge.metrics.geometry.runs import Runs

_TABLE_ENDING = re.compile(r"(?i)\.(csv|tsv|txt|xlsx)$")
_SORT = re.compile(r"(?i)^(images|labels|landmarks|keypoints|masks)")


def is_table(name: str) -> bool:
    return _TABLE_ENDING.search(name) is not None


def _without_ending(path: str) -> str:
    return case_id(_TABLE_ENDING.sub("", path)).removeprefix("./")


def image_name(cell: str) -> str:
    """Without its ending and its folder of images. Any other folder may be all that tells two images apart."""
    *folders, name = _without_ending(cell).split("/")
    return "_".join([*(folder for folder in folders if folder and not _SORT.match(folder)), name])


class Finder:
    """An image's labels, landmarks and mask have its name, in folders such as `labels` or `labelsTr`."""

    def __init__(self, folder: TaskFolder) -> None:
        self._root = folder.root
        self._by_path = defaultdict[str, list[str]](list)
        for name in (*self._root.images, *filter(is_table, self._root.files)):
            self._by_path[_without_ending(name).casefold()].append(name)
        self._folders = sorted({path.partition("/")[0] for path in self._by_path if "/" in path})

    def _one(self, paths: Sequence[str], cell: str, tables: bool) -> Source | None:
        found = [name for path in paths for name in self._by_path.get(path, ()) if tables or not is_table(name)]
        if len(found) > 1:
            fix = "Keep one, or give the path in the list of pairs."
            raise GroundTruthError(Finding(cell, "several files fit this image's name", excerpt(found), fix))
        return self._root.source(found[0]) if found else None

    def stated(self, cell: str, tables: bool) -> Source:
        if (path := cell.removeprefix("./")) in self._by_path.get(_without_ending(cell).casefold(), ()):
            return self._root.source(path)
        if found := self._one([_without_ending(cell).casefold()], cell, tables):
            return found
        fix = "Give its path from the folder of the list."
        raise GroundTruthError(Finding(cell, "a file that the list of pairs names is missing", fix=fix))

    def has_folder(self, sort: str) -> bool:
        return any(name.casefold().startswith(sort) and "/" in name for name in self._root.files)

    def of_image(self, cell: str, sort: str) -> Source | None:
        """`sort` is the first word of the folder."""
        path = _without_ending(cell).casefold()
        *folders, name = path.split("/")
        if any(map(_SORT.match, folders)):
            paths = ["/".join([*(_SORT.sub(sort, folder) for folder in folders), name])]
        else:
            folders = [folder for folder in self._folders if folder.removeprefix(sort) in ("", "tr", "ts", "val")]
            paths = [f"{folder}/{path}" for folder in folders if folder.startswith(sort)]
            paths += [path] if sort == "images" else []
        return self._one(paths, cell, tables=sort.startswith(("landmarks", "keypoints")))


class Found(Place):
    """The files that the list of pairs led to."""

    files: SkipValidation[dict[str, Source]] = {}

    def find(self, folder: TaskFolder, cases: Sequence[str] | None) -> dict[str, Files]:
        return {case: (file,) for case, file in self.files.items()}

    def claims(self, name: str, rules: Rules) -> Claim:
        return Claim.NONE

    def assign(self, files: Sequence[Source], rules: Rules, limits: Limits) -> Assignment:
        return Assignment()

    def instruction(self, rules: Rules) -> str:
        return "Only the ground truth has these files."


class ImageGrid(Reader[Grid]):
    """Only an image's header."""

    on_grid: ClassVar[bool] = True
    read_only: ClassVar[bool] = True

    def read(self, files: Files, expected: Expected) -> Read[Grid]:
        return Read(ReferenceGrid.of(read_header(files[0], expected.limits)).grid)


class Unread(Reader[Source]):
    """A file that can only be read once the grid of its side is known."""

    read_only: ClassVar[bool] = True

    def read(self, files: Files, expected: Expected) -> Read[Source]:
        return Read(files[0])

    def memory_bytes(self, expected: Expected) -> int:
        return 1 << 24


def read_labels(file: Source, grid: ReferenceGrid, expected: Expected) -> Runs:
    """(k, j, i), also for a single slice."""
    runs = LabelRuns().runs(file, grid, expected.limits).value
    if runs.values.max() >= 2**31:
        raise BadFileError("a label is too large", fix="Number the labels from 1.")
    return replace(runs, shape=grid.grid.shape[::-1])
