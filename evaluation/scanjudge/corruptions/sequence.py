"""A whole test set under its corruptions, in the official order: corruption, then severity, then image."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from scanjudge.core.types import Array
from scanjudge.corruptions.catalogue import CORRUPTIONS, Finish, Stream, begin, fresh_stream
from scanjudge.corruptions.levels import LEVELS
from scanjudge.corruptions.overlays import Stains

VERSION = 2  # raise it with any change that moves a corrupted pixel


@dataclass
class CorruptedSet:
    """`clean` gives the test images anew at each call, in stacks of (image, row, column, channel)."""

    dataset: str
    clean: Callable[[], Iterable[Array]]
    seed: int
    stains: Stains
    _stream_after: dict[str, Stream | None] = field(default_factory=dict, init=False)

    def lanes(self) -> list[list[str]]:
        """The corruptions that share a stream, in their order, and then each other one alone."""
        by_stream: dict[object, list[str]] = {}
        for name in LEVELS[self.dataset]:
            by_stream.setdefault(CORRUPTIONS[name].stream or name, []).append(name)
        return sorted(by_stream.values(), key=lambda lane: CORRUPTIONS[lane[0]].stream is None)

    def stacks(self, corruption: str) -> Iterator[Finish]:
        """For each severity and each clean stack, what finishes it. The corruptions may be asked for in any order."""
        stream = self._stream_before(corruption)
        for level in LEVELS[self.dataset][corruption]:
            for images in self.clean():
                yield partial(_stacked, [begin(corruption, image, level, stream, self.stains) for image in images])
        self._stream_after[corruption] = stream

    def _stream_before(self, corruption: str) -> Stream | None:
        lane = next(lane for lane in self.lanes() if corruption in lane)
        if corruption == lane[0]:
            return fresh_stream(corruption, self.seed)
        previous = lane[lane.index(corruption) - 1]
        if previous not in self._stream_after:
            for _ in self.stacks(previous):  # only for its draws
                pass
        return deepcopy(self._stream_after[previous])


def _stacked(images: Iterable[Finish]) -> Array:
    return np.stack([finish() for finish in images])
