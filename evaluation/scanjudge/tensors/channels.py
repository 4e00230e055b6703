"""From one side's channels to its labels. Their number decides what they stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from scanjudge.contract.readers.label_maps import LabelRuns
from scanjudge.core.errors import BadFileError, count
from scanjudge.core.types import Array
from scanjudge.kinds.segmentation.overlaps import Key, Overlapping, merged, recoded
from scanjudge.kinds.segmentation.spec import SegmentationSpec
from scanjudge.metrics.geometry.runs import Runs, as_labels
from scanjudge.tensors.encoding import Stretches

_DISCRETE = "For logits or probabilities, take `.argmax(1, keepdim=True)`, or a threshold such as `.sigmoid() > 0.5`."
_AS_LABELS = "Give `labels` every class, with 0 for the background only, or pass labels in one channel."


@dataclass(frozen=True)
class Channels:
    """With `are_vouched_for`, the reference has as many, and has shown that they are what their number says."""

    array: Array  # (channel, i, j) or (channel, i, j, k)
    reader: LabelRuns
    spec: SegmentationSpec
    is_reference: bool
    are_vouched_for: bool

    def runs(self) -> Runs:
        """Raises `BadFileError`."""
        if self.array.dtype.kind not in "iuf" or self.array.itemsize > 8:
            raise BadFileError("its values are no labels", f"their type is {self.array.dtype}")
        number = len(self.array)
        if number == 1:
            return self._of_label_map()
        if self.reader.label_space is None:
            raise BadFileError(f"it has {number} channels", fix="An instance map or a region of interest has one.")
        regions = self.spec.eval_regions or {}
        labels = sorted(set(self.reader.label_space) - {0})
        if number == len(regions):
            return self._of_regions(regions)
        if number in (len(labels), len(labels) + 1):
            return self._of_labels([0, *labels][-number:])
        if number == max([*labels, *self.spec.label_map, self.spec.ignore_label or 0]) + 1:
            return self._of_labels(range(number))
        of_regions = f", {len(regions)} with a region in each" if len(regions) > 1 else ""
        fix = (
            f"For {count(len(labels), 'label')}, give 1 channel that holds the labels{of_regions}, or "
            f"{len(labels) + 1} one-hot channels, of which the first is the background and may be left out. If that "
            "axis is not the channels', add theirs with `[:, None]`."
        )
        raise BadFileError(f"it has {number} channels", f"its shape is {self.array.shape}", fix)

    def _of_label_map(self) -> Runs:
        stretches = Stretches.of(self.array)
        try:
            return stretches.runs(_flat(stretches.values(0, self.reader.checked)))
        except BadFileError as error:
            fix = f"{error.fix} {_DISCRETE}" if self.array.dtype.kind == "f" else error.fix
            raise BadFileError(error.cause.replace("file", "it"), error.detail, fix) from None

    def _masks(self, stretches: Stretches) -> list[Array]:
        reader = LabelRuns(label_space={1: "inside"}, threshold=self.reader.threshold)

        def inside(runs: Runs) -> Runs:
            is_one = runs.values == 1
            if not np.array_equal(is_one, runs.values != 0):
                is_one = reader.checked(runs).values != 0
            return replace(runs, values=is_one)

        try:
            return [stretches.values(n, inside) for n in range(len(stretches.channels))]
        except BadFileError as error:
            raise BadFileError("its channels hold other values than 0 and 1", error.detail, _DISCRETE) from None

    def _of_labels(self, values: Sequence[int]) -> Runs:
        """The channel n marks the voxels that a label map would give `values[n]`."""
        needs_checking = not (self.are_vouched_for or self.reader.threshold)
        first = 0 if values[0] or needs_checking else 1
        stretches = Stretches.of(self.array[first:])
        masks = dict(zip(values[first:], self._masks(stretches), strict=True))
        holders = _holders([mask for value, mask in masks.items() if value])
        overlap = holders.max() > 1
        if needs_checking and values[0]:
            _require_no_background(holders)
        elif needs_checking and not np.array_equal(masks[0], holders == 0):
            cause = "channel 0 should be the background, but is not the voxels that the other channels leave free"
            raise BadFileError(cause, fix=f"{_AS_LABELS} If it is the background, drop it with `[:, 1:]`.")
        elif needs_checking and overlap and len(values) == len(self.spec.eval_regions or ()) + 1:
            cause = "its channels overlap, so they could be the labels or the regions"
            raise BadFileError(cause, fix="For regions, drop the background with `[:, 1:]`.")

        present = [value for value, mask in masks.items() if value and mask.any()]
        _, *labels = self.reader.checked(_flat(np.array([0, *present]))).values.tolist()
        named = [(label, masks[value]) for label, value in zip(labels, present, strict=True) if label]
        if overlap:
            return stretches.runs(self._merged(named, holders.size))
        label_map = np.zeros(holders.size, np.min_scalar_type(max(labels, default=0)))
        for label, mask in named:
            label_map += mask * label_map.dtype.type(label)
        return stretches.runs(_flat(as_labels(label_map)))

    def _merged(self, masks: Sequence[tuple[Key, Array]], size: int) -> Runs:
        empty = _flat(np.zeros(size, np.uint8))
        return merged(empty, [(key, _flat(mask)) for key, mask in masks], self.reader.ignore_label)

    def _of_regions(self, regions: Mapping[str, Sequence[int]]) -> Runs:
        """As labels, if the regions that hold each voxel tell its label."""
        stretches = Stretches.of(self.array)
        masks = self._masks(stretches)
        holders = _holders(masks)
        if not self.are_vouched_for:
            _require_no_background(holders)
        runs = self._merged(list(zip(regions, masks, strict=True)), holders.size)
        if not isinstance(runs, Overlapping):
            return stretches.runs(runs)
        labels_in: dict[frozenset[Key], list[int]] = {frozenset(): [0]}
        for label in sorted({label for labels in regions.values() for label in labels}):
            labels_in.setdefault(frozenset(name for name in regions if label in regions[name]), []).append(label)
        fitting = [labels_in.get(mixture, []) for mixture in runs.mixtures]
        # A sigmoid's regions need not nest, but those that never meet are more likely a softmax's labels.
        if not all(fitting) and (self.is_reference or not (self.are_vouched_for or holders.max() > 1)):
            cause = f"its channels should be the regions {', '.join(regions)}, but do not overlap as those do"
            fix = "List `eval_regions` in the channels' order. Channels of single labels need the background first."
            raise BadFileError(cause, fix=fix)
        tells_labels = all(len(labels) == 1 for labels in fitting)
        return stretches.runs(recoded(runs, [label for (label,) in fitting]) if tells_labels else runs)


def _flat(values: Array) -> Runs:
    return Runs(values.shape, None, values)


def _holders(masks: Sequence[Array]) -> Array:
    """For each stretch, how many of the masks hold it."""
    holders = np.zeros(masks[0].shape, np.min_scalar_type(len(masks)))
    for mask in masks:
        holders += mask
    return holders


def _require_no_background(holders: Array) -> None:
    """`one_hot` without `num_classes` gives a background channel, and none for the classes that a batch lacks."""
    if (holders == 1).all():
        cause = "each voxel is in exactly one channel, so the first could be a background, with a class missing"
        raise BadFileError(cause, fix="Give one-hot channels for the background and every label, or pass labels.")
