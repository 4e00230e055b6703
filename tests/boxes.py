"""The toy arrays of the challenges' golden values."""

import numpy as np


def painted(shape, boxes, fill=0):
    """Half-open boxes, painted in order."""
    array = np.full(shape, fill, np.float32)
    for box in boxes:
        array[tuple(slice(*ends) for ends in box["box"])] = box["value"]
    return array
