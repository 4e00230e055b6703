"""From one side's channels to its labels. Their number decides what they stand for; raises `BadFileError`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from scanjudge.contract.readers.label_maps import LabelRuns
from scanjudge.core.errors import BadFileError, count
from scanjudge.kinds.segmentation.overlaps import Key, Overlapping, merged, recoded
from scanjudge.kinds.segmentation.spec import SegmentationSpec
from scanjudge.metrics.geometry.runs import Runs
from scanjudge.tensors.batches import Image
from scanjudge.tensors.encoding import encoded

_DISCRETE = "For logits or probabilities, take `.argmax(1, keepdim=True)`, or a threshold such as `.sigmoid() > 0.5`."
_AS_LABELS = "Give `labels` every class, with 0 for the background only, or pass labels in one channel."


def label_runs(image: Image, n: int, reader: LabelRuns) -> Runs:
    values = image.channel(n)
    if values.dtype.kind not in "biuf" or values.itemsize > 8:
        raise BadFileError("its values are no labels", f"their type is {values.dtype}")
    try:
        return encoded(values.view(np.uint8) if values.dtype == bool else values, reader.checked)
    except BadFileError as error:
        if len(image.channels) > 1:
            raise BadFileError(f"channel {n} holds other values than 0 and 1", error.detail, _DISCRETE) from None
        fix = f"{error.fix} {_DISCRETE}" if values.dtype.kind == "f" else error.fix
        raise BadFileError(error.cause.replace("file", "it"), error.detail, fix) from None


@dataclass(frozen=True)
class Channels:
    """With `are_vouched_for`, the reference has as many, and has shown that they are what their number says."""

    image: Image
    reader: LabelRuns
    spec: SegmentationSpec
    is_reference: bool
    are_vouched_for: bool

    def runs(self) -> Runs:
        number = len(self.image.channels)
        if number == 1:
            return label_runs(self.image, 0, self.reader)
        regions = self.spec.eval_regions or {}
        if self.reader.label_space is None:
            raise BadFileError(f"it has {number} channels", fix="An instance map has one, with the objects' ids.")
        labels = sorted(set(self.reader.label_space) - {0})
        highest = max([*labels, *self.spec.label_map, self.spec.ignore_label or 0])
        if number == len(regions):
            return self._of_regions(regions)
        if number in (len(labels), len(labels) + 1):
            return self._of_labels([0, *labels][-number:])
        if number == highest + 1:
            return self._of_labels(range(number))
        of_regions = f", {len(regions)} with a region in each" if len(regions) > 1 else ""
        fix = (
            f"For {count(len(labels), 'label')}, give 1 channel that holds the labels{of_regions}, or "
            f"{len(labels) + 1} one-hot channels, of which the first is the background and may be left out. If that "
            "axis is not the channels', add theirs with `[:, None]`."
        )
        raise BadFileError(f"it has {number} channels", f"its shape is {tuple(self.image.channels.shape)}", fix)

    def _mask(self, n: int) -> Runs:
        runs = label_runs(self.image, n, LabelRuns(label_space={1: "inside"}, threshold=self.reader.threshold))
        return replace(runs, values=runs.values != 0)

    def _merged(self, keys: Sequence[Key], masks: Sequence[Runs]) -> Runs:
        shape = self.image.shape[::-1]
        empty = Runs(shape, np.array([0, np.prod(shape)]), np.zeros(1, np.uint8))
        named = [(key, mask) for key, mask in zip(keys, masks, strict=True) if key]
        return merged(empty, named, self.reader.ignore_label)

    def _of_labels(self, values: Sequence[int]) -> Runs:
        """The channel n marks the voxels that a label map would give `values[n]`."""
        masks = {value: self._mask(n) for n, value in enumerate(values) if value}
        masks = {value: mask for value, mask in masks.items() if mask.values.any()}
        labels = self.reader.checked(Runs((1 + len(masks),), None, np.array([0, *masks]))).values[1:].tolist()
        runs = self._merged(labels, list(masks.values()))
        if self.are_vouched_for or self.reader.threshold:
            return runs
        marked = runs if all(labels) else self._merged(list(masks), list(masks.values()))
        if values[0]:
            _require_no_background(marked, list(masks.values()))
        elif not _is_complement(self._mask(0), marked):
            cause = "channel 0 should be the background, but is not the voxels that the other channels leave free"
            raise BadFileError(cause, fix=f"{_AS_LABELS} If it is the background, drop it with `[:, 1:]`.")
        elif isinstance(runs, Overlapping) and len(values) == len(self.spec.eval_regions or ()) + 1:
            cause = "its channels overlap, so they could be the labels or the regions"
            raise BadFileError(cause, fix="For regions, drop the background with `[:, 1:]`.")
        return runs

    def _of_regions(self, regions: Mapping[str, Sequence[int]]) -> Runs:
        """As labels, if the regions that hold each voxel tell its label."""
        masks = [self._mask(n) for n in range(len(regions))]
        runs = self._merged(list(regions), masks)
        if not self.are_vouched_for:
            _require_no_background(runs, masks)
        if not isinstance(runs, Overlapping):
            return runs
        labels_in: dict[frozenset[Key], list[int]] = {frozenset(): [0]}
        for label in sorted({label for labels in regions.values() for label in labels}):
            labels_in.setdefault(frozenset(name for name in regions if label in regions[name]), []).append(label)
        fitting = [labels_in.get(mixture, []) for mixture in runs.mixtures]
        # A sigmoid's regions need not nest, but those that never meet are more likely a softmax's labels.
        never_meet = all(len(mixture) < 2 for mixture in runs.mixtures)
        if not all(fitting) and (self.is_reference or (never_meet and not self.are_vouched_for)):
            cause = f"its channels should be the regions {', '.join(regions)}, but do not overlap as those do"
            fix = "List `eval_regions` in the channels' order. Channels of single labels need the background first."
            raise BadFileError(cause, fix=fix)
        if all(len(labels) == 1 for labels in fitting):
            return recoded(runs, [label for (label,) in fitting])
        return runs


def _is_complement(background: Runs, marked: Runs) -> bool:
    is_as_large = background.count(background.values) == marked.count(marked.values == 0)
    return is_as_large and not marked.only_where(background).values.any()


def _require_no_background(marked: Runs, masks: Sequence[Runs]) -> None:
    """`one_hot` without `num_classes` gives a background channel, and none for the classes that a batch lacks."""
    if marked.values.all() and sum(mask.count(mask.values) for mask in masks) == np.prod(marked.shape):
        cause = "each voxel is in exactly one channel, so the first could be a background, with a class missing"
        raise BadFileError(cause, fix="Give one-hot channels for the background and every label, or pass labels.")
