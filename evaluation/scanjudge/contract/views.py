"""What a kind hands to the report's case viewer. Arrays lie on the case's grid as (i, j, k), or as (i, j) in 2D."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from scanjudge.contract.offers import Offer
from scanjudge.contract.task import AnyScoring, Case, Gathered
from scanjudge.core.types import Array
from scanjudge.metrics.geometry.masks import MARGIN, PLANE, ROW, LabelMap

MOST_MARKS = 10  # of one sort


@dataclass(frozen=True)
class Mark:
    """A voxel that the reader can jump to. With `voxels`, its `text` is followed by a size."""

    text: str
    index: Sequence[int]
    voxels: int = 0


@dataclass(frozen=True)
class Outlines:
    """Two masks, in which all but 0 is inside. With `has_objects`, each value is outlined apart.

    The viewer opens on the first of `marks`. By default they are the missed and the false pieces, the largest first.
    A kind that judges whole objects gives masks of the missed and the false ones as `wrong`. Those are then coloured,
    in place of the voxels on which the two masks differ. `summary` replaces the count of those voxels.
    `notes` stand below the pictures.
    """

    reference: Array
    prediction: Array
    part: str = ""
    marks: Sequence[Mark] | None = None
    has_objects: bool = False
    spacing_mm: Sequence[float] | None = None  # if it is not the grid's
    wrong: tuple[Array, Array] | None = None
    summary: str = ""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Difference:
    """Two images, whose difference counts within `roi`. By default, `marks` are where it is largest."""

    reference: Array
    prediction: Array
    roi: Array | None = None
    marks: Sequence[Mark] | None = None


View = Outlines | Difference


@dataclass(frozen=True)
class Viewer(Offer):
    """`views(case, scoring, parts)` gives what is drawn of a case: one view, or one for each of its worst `parts`.

    `worst` lists the cases that hold an error, the worst first, each with the values for its row of the table, and
    `worst_by` says what that order is. By default the first metric decides. `scan` names the input that is drawn
    beneath the outlines. By default that is the file in `images/` with the case's name.
    """

    views: Callable[[Case, AnyScoring, Sequence[str]], Iterable[View]] | None = None
    worst: Callable[[AnyScoring, Gathered], Mapping[str, Mapping[str, float]]] | None = None
    worst_by: str = ""
    scan: str = ""


def object_marks(objects: LabelMap, numbers: Iterable[int], text: Callable[[int], str]) -> list[Mark]:
    """For the first of these objects, a voxel that is surely inside: the middle of a long row in large slices."""
    marks = []
    for number in list(numbers)[:MOST_MARKS]:
        runs = objects.look_up([number])
        lengths = runs.ends - runs.starts
        middles = runs.starts + lengths // 2
        indices = np.stack([middles // step % ROW - MARGIN for step in (1, ROW, PLANE)[: objects.ndim]], axis=1)
        centre = np.average(indices, axis=0, weights=lengths)
        bulk = lengths * np.prod([np.bincount(along, lengths)[along] for along in indices.T[1:]], axis=0)
        nearest = np.lexsort([np.square(indices - centre).sum(axis=1), -bulk])[0]
        marks.append(Mark(text(number), indices[nearest].tolist(), int(lengths.sum())))
    return marks


def largest_marks(objects: LabelMap, chosen: Array, text: str) -> list[Mark]:
    """Of the objects for which `chosen` is true."""
    by_size = np.argsort(-objects.sizes(), kind="stable")
    return object_marks(objects, by_size[chosen[by_size]].tolist(), lambda number: text)
