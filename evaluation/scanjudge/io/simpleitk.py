"""Every call into SimpleITK. It is slow to import and trusts its input, so it only ever sees what was checked."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from scanjudge.core.errors import BadFileError, raise_if_machine_fault
from scanjudge.core.types import Array
from scanjudge.io.grid import LPS_TO_RAS, Grid


@contextmanager
def library() -> Iterator[Any]:
    """The module, without its warnings: ours say the same, and name the case."""
    import SimpleITK

    sitk: Any = SimpleITK
    shown = sitk.ProcessObject.GetGlobalWarningDisplay()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        yield sitk
    finally:
        sitk.ProcessObject.SetGlobalWarningDisplay(shown)


def grid_of(image: Any, shape: tuple[int, int, int], ndim: int) -> Grid:
    """Of a SimpleITK image, or of a reader that has read a header."""
    n = image.GetDimension()
    kept = min(n, 3)
    steps, origin = np.eye(3), np.zeros(3)
    steps[:kept, :kept] = (np.reshape(image.GetDirection(), (n, n)) * image.GetSpacing())[:kept, :kept]
    origin[:kept] = image.GetOrigin()[:kept]
    return Grid.placed(shape, ndim, LPS_TO_RAS @ steps, LPS_TO_RAS @ origin)


@lru_cache(maxsize=256)
def nifti_grid(header: bytes, shape: tuple[int, int, int], ndim: int) -> Grid | None:
    """The grid that SimpleITK reads from a NIfTI-1 header, or None if it refuses the header."""
    with library() as sitk, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "header.nii")
        path.write_bytes(header)
        reader = sitk.ImageFileReader()
        reader.SetImageIO("NiftiImageIO")
        reader.SetFileName(str(path))
        try:
            reader.ReadImageInformation()
            return grid_of(reader, shape, ndim)
        except (RuntimeError, BadFileError) as error:
            raise_if_machine_fault(error)
            return None


def resample_nearest(values_ijk: Array, grid: Grid, target: Grid) -> Array:
    """Both images are handed over in voxel units, with the map between them as the transform."""
    to_source = np.linalg.inv(grid.affine) @ target.affine
    with library() as sitk:
        resampler = sitk.ResampleImageFilter()
        resampler.SetNumberOfThreads(1)  # cases already run side by side
        resampler.SetSize(target.shape)
        resampler.SetTransform(sitk.AffineTransform(to_source[:3, :3].ravel().tolist(), to_source[:3, 3].tolist()))
        resampler.SetInterpolator(sitk.sitkNearestNeighbor)
        resampled = resampler.Execute(sitk.GetImageFromArray(values_ijk.T, isVector=False))
        values_kji: Array = sitk.GetArrayFromImage(resampled)
    return values_kji.T
