"""From one side's channels to its labels. Only a reference's content is ever doubted: a model may predict anything."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from scanjudge.contract.readers.label_maps import LabelRuns
from scanjudge.core.errors import BadFileError, UsageError, count, excerpt
from scanjudge.core.types import Array
from scanjudge.kinds.segmentation.overlaps import Key, Overlapping, merged, recoded
from scanjudge.kinds.segmentation.spec import SegmentationSpec
from scanjudge.kinds.segmentation.structures import Segmentation
from scanjudge.metrics.geometry.runs import Runs, as_labels
from scanjudge.tensors.encoding import Stretches

_DISCRETE = "For logits or probabilities, take `.argmax(1, keepdim=True)`, or a threshold such as `.sigmoid() > 0.5`."
_AS_LABELS = "Give `labels` every class, with 0 for the background only, or pass labels in one channel."
NESTED = "If they are nested regions, give `labels` the label map's values, and name the regions in `eval_regions`."


def stated_order(channels: object, spec: SegmentationSpec) -> list[Key]:
    """The argument `channels` as values of a label map, or as names of `eval_regions`. The background is 0."""
    regions = spec.regions()
    labels = {label for labels in regions.values() for label in labels}
    listed = channels if isinstance(channels, list) and all(isinstance(each, int | str) for each in channels) else []
    keys = [0 if key == "background" and key not in regions else key for key in listed]
    held = set(keys) - {0}
    if len(set(keys)) == len(keys) > 1:
        if held == set(regions):
            return keys if spec.eval_regions else [key and regions[str(key)][0] for key in keys]
        renamed = {spec.label_map.get(key, key) for key in held} - {0, spec.ignore_label}
        if labels <= renamed <= set(spec.label_space or labels):
            return keys
    raise UsageError(
        f"channels is {channels!r:.100}. List two or more, in the channels' order: each of the names "
        f"{excerpt(regions, 20)}, or each of the labels {excerpt(sorted(labels), 20)}. A background's channel is 0."
    )


@dataclass(frozen=True)
class Channels:
    array: Array  # (channel, i, j) or (channel, i, j, k)
    reader: LabelRuns
    spec: SegmentationSpec
    stated: Sequence[Key] | None  # what each channel holds, if the user has said so
    is_reference: bool
    in_reference: int  # the number of its channels

    def runs(self) -> Runs:
        """Raises `BadFileError`."""
        if self.array.dtype == bool:
            return self._of_booleans()
        if self.array.dtype.kind not in "iuf" or self.array.itemsize > 8:
            raise BadFileError("its values are no labels", f"their type is {self.array.dtype}")
        number = len(self.array)
        if number == 1:
            return self._of_label_map()
        if self.reader.label_space is None:
            raise BadFileError(f"it has {number} channels", fix="An instance map or a region of interest has one.")
        order = self.stated or self._usual_order()
        if len(order) != number:
            raise BadFileError(f"it has {number} channels, and `channels` lists {len(order)}")
        values = [key for key in order if isinstance(key, int)]
        return self._of_labels(values) if len(values) == number else self._of_regions(order)

    @property
    def _labels(self) -> list[int]:
        return sorted(set(self.reader.label_space or ()) - {0})

    def _of_booleans(self) -> Runs:
        """A lone mask is the task's lone label, whatever its value."""
        as_numbers = replace(self, array=self.array.view(np.uint8))
        if len(self.array) == len(self._labels) == 1 and not self.reader.threshold:
            reader = self.reader.model_copy(update={"label_map": {1: self._labels[0]} | self.reader.label_map})
            return replace(as_numbers, reader=reader).runs()
        return as_numbers.runs()

    def _usual_order(self) -> Sequence[Key]:
        """The labels in rising order, where the number of channels has no other usual reading."""
        number, labels, regions = len(self.array), self._labels, self.spec.regions()
        as_labels_in_order = list(regions.values()) == [[label] for label in labels]
        if self.spec.eval_regions and number == len(regions) and not as_labels_in_order:
            fix = (
                f"Give `channels` the regions' names in the channels' order, such as {list(regions)!r:.100}, or the "
                "labels' values if they hold those. MONAI's BraTS channels are TC, WT, ET."
            )
            raise BadFileError(f"nothing says what each of its {number} channels holds", fix=fix)
        if number == len(labels) and number != self.in_reference:
            cause = "it has no channel for the background and the reference has another form, so its order is unclear"
            raise BadFileError(cause, fix=f"{NESTED} If they are the labels, say so: channels={labels!r:.100}.")
        if number in (len(labels), len(labels) + 1):
            return [0, *labels][-number:]
        if number == max([*labels, *self.spec.label_map, self.spec.ignore_label or 0]) + 1:
            return range(number)
        fix = (
            f"For {count(len(labels), 'label')}, give 1 channel that holds the labels, or {len(labels) + 1} one-hot "
            "channels with the background first, or say in `channels` what each holds. If that axis is not the "
            "channels', add theirs with `[:, None]`."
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
        if (masks := stretches.masks()) is not None:
            return list(masks)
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
        needs_checking = self.is_reference and not self.stated
        first = 0 if values[0] or needs_checking else 1
        stretches = Stretches.of(self.array[first:])
        masks = dict(zip(values[first:], self._masks(stretches), strict=True))
        holders = _holders([mask for value, mask in masks.items() if value])
        overlap = holders.max() > 1
        if needs_checking and values[0]:
            _require_no_background(list(masks.values()), holders)
        elif needs_checking and not np.array_equal(masks[0], holders == 0):
            cause = "channel 0 should be the background, but is not the voxels that the other channels leave free"
            raise BadFileError(cause, fix=f"{_AS_LABELS} If it is the background, drop it with `[:, 1:]`.")
        elif needs_checking and overlap and len(values) == len(self.spec.eval_regions or ()) + 1:
            cause = "its channels overlap, so they could be the labels or the regions"
            raise BadFileError(cause, fix="Say in `channels` what each holds.")

        present = [value for value, mask in masks.items() if value and mask.any()]
        try:
            _, *labels = self.reader.checked(_flat(np.array([0, *present]))).values.tolist()
        except BadFileError as error:
            raise BadFileError("its channels hold labels outside the task", error.detail, _AS_LABELS) from None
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

    def _of_regions(self, order: Sequence[Key]) -> Runs:
        """As labels, if the regions that hold each voxel tell its label."""
        if isinstance(self.reader, Segmentation) and not self.reader.may_overlap:
            cause = "the challenge's metrics need one label for each voxel, which predicted regions need not tell"
            raise BadFileError(cause, fix="Pass the labels that you would submit, in one channel.")
        regions: Mapping[str, Sequence[int]] = self.spec.regions()
        stretches = Stretches.of(self.array)
        masks = [(key, mask) for key, mask in zip(order, self._masks(stretches), strict=True) if key]
        runs = self._merged(masks, masks[0][1].size)
        if not isinstance(runs, Overlapping):
            return stretches.runs(runs)
        labels_in: dict[frozenset[Key], list[int]] = {frozenset(): [0]}
        for label in sorted({label for labels in regions.values() for label in labels}):
            labels_in.setdefault(frozenset(name for name in regions if label in regions[name]), []).append(label)
        fitting = [labels_in.get(mixture, []) for mixture in runs.mixtures]
        if self.is_reference and not all(fitting):
            cause = f"its channels should be the regions {excerpt(order)}, but do not overlap as those do"
            raise BadFileError(cause, fix="Give `channels` in the channels' order.")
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


def _require_no_background(masks: Sequence[Array], holders: Array) -> None:
    """`one_hot` without `num_classes` gives channels from the background to the highest class that a batch has."""
    if (holders == 1).all() and masks[0].any() and masks[-1].any():
        cause = "each voxel is in exactly one channel, so the first could be a background, with a class missing"
        raise BadFileError(cause, fix="Give one-hot channels for the background and every label, or set `channels`.")
