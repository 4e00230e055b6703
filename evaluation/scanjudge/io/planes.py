"""The three planes of a volume, turned the way radiologists look at them."""

from collections.abc import Sequence

from scanjudge.core.types import Array

LPS = ((-1, 0, 0), (0, -1, 0), (0, 0, 1))
RAS = ((1, 0, 0), (0, 1, 0), (0, 0, 1))
Plane = tuple[str, Array, tuple[float, ...]]  # name, pixels as (row, column), and their spacing in mm


def orthogonal_planes(volume_lps: Array, spacing_mm: Sequence[float], at: Sequence[int]) -> list[Plane]:
    x, y, z = spacing_mm
    return [
        ("axial", volume_lps[:, :, at[2]].T.copy(), (y, x)),
        ("coronal", volume_lps[:, at[1], ::-1].T.copy(), (z, x)),
        ("sagittal", volume_lps[at[0], :, ::-1].T.copy(), (z, y)),
    ]
