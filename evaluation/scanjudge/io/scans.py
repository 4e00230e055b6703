"""Tells an input scan from a prediction that failed, by its values."""

import io
import re
from contextlib import suppress

import numpy as np

from scanjudge.core.errors import BadFileError, raise_if_machine_fault
from scanjudge.core.limits import Limits
from scanjudge.core.types import Array
from scanjudge.io.images import open_image
from scanjudge.io.names import split_unread
from scanjudge.io.source import Source

_LEAST_SPAN = 100  # probabilities and logits have less
_MOST_LABELS = 32
_DICOM_OF_LABELS = re.compile(rb"10008\.5\.1\.4\.1\.1\.(66|481)\.")  # the storage classes of SEG and RTSTRUCT
_SAMPLE = 1 << 16
_MAX_PHOTO_BYTES = 1 << 26


def has_intensities(file: Source, limits: Limits) -> bool:
    """False for a file that cannot be read."""
    suffix = split_unread(file.name)[1]
    with suppress(BadFileError):
        if suffix in (".dcm", ".ima"):
            with file.open() as reader:
                return _DICOM_OF_LABELS.search(reader.peek(512)) is None
        if suffix:
            return _is_photo(file.read_bytes(_MAX_PHOTO_BYTES))
        with open_image(file, limits) as image:
            return any(_are_intensities(image.scaled(piece)) for piece in image.pieces())
    return False


def _is_photo(data: bytes) -> bool:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=("JPEG", "BMP")) as picture:
            picture.draft("L", (256, 256))
            return _are_intensities(np.asarray(picture.convert("L")))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise_if_machine_fault(error)
        return False


def _are_intensities(values: Array) -> bool:
    """Labels are few and not negative. Probabilities scaled to 255, and masks blurred by JPEG, lie at the two ends."""
    values = values.ravel()[:: values.size // _SAMPLE + 1].astype(float)
    low, high = values.min(), values.max()
    if not np.isfinite(values).all() or high - low < _LEAST_SPAN:
        return False
    in_between = np.abs(values - (low + high) / 2) < 0.4 * (high - low)
    return bool(low < -_LEAST_SPAN or (np.unique(values).size > _MOST_LABELS and in_between.mean() > 0.05))
