"""The scans that the viewer draws beneath the outlines. No score depends on them."""

import math
from dataclasses import replace

import numpy as np

from scanjudge.contract.task import Case
from scanjudge.core.errors import BadFileError, GroundTruthError
from scanjudge.core.types import Array
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import IMAGES
from scanjudge.io.grid import ON_GRID
from scanjudge.io.images import open_image
from scanjudge.io.placement import place
from scanjudge.io.source import Source

_SAMPLE_VOXELS = 500_000
_ON_THE_REFERENCE = "Check that this is the scan on which the reference was drawn, and that it has kept its header."


def find_scans(folder: TaskFolder) -> dict[str, Source]:
    """For the cases that have one: the layout's first channel, or else a file in `images/` named after the case."""
    if folder.structures:
        return {case: folder.root.source(names[0]) for case, names in folder.structures.scans.items()}
    layout = folder.layout_in_use
    for template in (*(layout.channels if layout else ()), f"{IMAGES}/{{case}}_{{channel}}"):
        if found := folder.root.matching(template):
            return {case: folder.root.source(names[0]) for case, names in found.items()}
    try:
        return folder.side_files(IMAGES)
    except GroundTruthError:  # several files for one case
        return {}


def read_scan(file: Source, case: Case) -> Array:
    """Its first channel, or its colours' mean. A scan on another grid, such as the CT of a PET, is resampled."""
    assert case.expected.grid
    try:
        with open_image(file, case.expected.limits) as image:
            placement = place(image.header, replace(case.expected.grid, geometry="resample"))
            channels = image.stored()
            is_rgb = image.header.channel_kind == "colour" and len(channels) >= 3
            values = channels[:3].mean(axis=0, dtype=np.float32) if is_rgb else channels[0]
            return placement.apply(image.scaled(values))
    except BadFileError as error:
        if error.fix == ON_GRID:
            error.fix = _ON_THE_REFERENCE
        raise


def window_for(outlined: Array, around: Array) -> tuple[float, float]:
    """It fits the values within the outlines, with room on both sides, so that it suits any modality and organ."""
    lowest, highest = _ends(around, 0.1)
    low, high = _ends(outlined, 10)
    if low < high:
        room = 2 * (high - low)
        return min(low, max(lowest, low - room)), max(high, min(highest, high + room))
    lowest, highest = min(lowest, low), max(highest, high)
    return lowest, highest if lowest < highest else lowest + 1


def widened(window: tuple[float, float], reference: Array, prediction: Array) -> tuple[float, float]:
    """So that these values of two images look different. A wild prediction adds at most the window's width each way."""
    covered = np.append(window, reference[np.isfinite(reference)])
    low, high = covered.min(), covered.max()
    covered = np.append(covered, prediction[np.isfinite(prediction)].astype(float).clip(2 * low - high, 2 * high - low))
    return float(covered.min()), float(covered.max())


def _ends(values: Array, percent: float) -> tuple[float, float]:
    stride = math.ceil((values.size / _SAMPLE_VOXELS) ** (1 / values.ndim)) or 1
    sample = values[(slice(None, None, stride),) * values.ndim].astype(float)
    finite = sample[np.isfinite(sample)]
    low, high = np.percentile(finite, (percent, 100 - percent)) if finite.size else (0, 0)
    return float(low), float(high)
