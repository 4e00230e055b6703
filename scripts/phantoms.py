"""Synthetic chest phantoms with prompts, and synthetic tumour masks. They resemble patients only loosely."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

LUNGS_HU = {"Clear lungs": -820, "Emphysema": -990, "Ground glass opacities": -520}
MASS_SIDE = {"No mass": 0, "Mass on the left": 1, "Mass on the right": -1}
HEART_RADIUS = {"Normal heart": 0.17, "Enlarged heart": 0.33}
EFFUSION = {"No effusion": False, "Pleural effusion": True}
CHEST_SPACING_MM = (7.0, 7.0, 8.0)


class Findings(NamedTuple):
    lungs: str
    mass: str
    heart: str
    effusion: str

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Findings:
        return cls(*(str(rng.choice(list(options))) for options in (LUNGS_HU, MASS_SIDE, HEART_RADIUS, EFFUSION)))

    @property
    def prompt(self) -> str:
        return ". ".join(self) + "."


def _axes(shape: tuple[int, int, int]) -> list[NDArray[np.float64]]:
    return list(np.meshgrid(*((2 * np.arange(n) + 1) / n - 1 for n in shape), indexing="ij", sparse=True))


def _ellipsoid(axes: list[NDArray[np.float64]], centre: object, radii: object) -> NDArray[np.bool_]:
    centre, radii = np.broadcast_to(centre, 3), np.broadcast_to(radii, 3)
    return sum(((axis - c) / r) ** 2 for axis, c, r in zip(axes, centre, radii, strict=True)) <= 1


def chest(
    findings: Findings,
    rng: np.random.Generator,
    shape: tuple[int, int, int] = (48, 48, 36),
    noise_rng: np.random.Generator | None = None,
) -> NDArray[np.int16]:
    """Hounsfield units, with the axes towards left, posterior and superior."""
    axes, (width, depth) = _axes(shape), rng.uniform((0.82, 0.62), (0.95, 0.76))
    hu = np.full(shape, -1000.0)
    hu[_ellipsoid(axes, (0, 0, 0.2), (width, depth, 3))] = -100
    hu[_ellipsoid(axes, (0, 0, 0.2), (0.92 * width, 0.9 * depth, 3))] = 45
    lungs = np.zeros(shape, bool)
    for side in (-1, 1):
        lungs |= _ellipsoid(axes, (0.45 * side * width, 0, 0.2), (0.36 * width, 0.7 * depth, rng.uniform(0.65, 0.8)))
    hu[lungs] = LUNGS_HU[findings.lungs] + rng.uniform(-25, 25)
    if EFFUSION[findings.effusion]:
        hu[lungs & (axes[1] > 0.25 * depth)] = 10
    if side := MASS_SIDE[findings.mass]:
        hu[_ellipsoid(axes, (0.5 * side * width, -0.1, rng.uniform(0.25, 0.45)), (0.16, 0.16, 0.3))] = 120
    hu[_ellipsoid(axes, (0.08, -0.25 * depth, -0.1), np.multiply(HEART_RADIUS[findings.heart], (1, 0.9, 1.4)))] = 200
    hu[_ellipsoid(axes, (-0.3, 0, -0.85), (0.4, 0.55 * depth, 0.3))] = 80
    hu[_ellipsoid(axes, (0, 0.62 * depth, 0), (0.1, 0.11, 9)) & (np.arange(shape[2]) % 4 > 0)] = 900
    body = hu > -1000
    hu[body] += 10 * np.rint((noise_rng or rng).normal(0, 1, body.sum()))
    return hu.astype(np.int16)


def tumour(
    rng: np.random.Generator, error: float = 0.0, shape: tuple[int, int, int] = (96, 96, 48)
) -> NDArray[np.uint8]:
    """Three nested labels. The same generator state with a larger `error` gives a worse copy."""
    axes, labels = _axes(shape), np.zeros(shape, np.uint8)
    centre, size = rng.uniform(-0.25, 0.25, 3), rng.uniform(0.28, 0.45)
    for label, scale in ((2, 1.0), (3, 0.6), (1, 0.35)):
        for _ in range(4):
            lobe, radii, slip = rng.normal(0, 0.3, 3), rng.uniform(0.6, 1.0, 3), rng.normal(0, 1, (2, 3))
            place = centre + size * scale * (lobe + error * slip[0])
            labels[_ellipsoid(axes, place, size * scale * radii * np.exp(error * slip[1]))] = label
    return labels


def random_chest(seed: int, noise_seed: int | None = None) -> NDArray[np.int16]:
    """With `noise_seed`, the very same anatomy as without it, under other noise: a twin that is no copy."""
    rng = np.random.default_rng(seed)
    noise_rng = None if noise_seed is None else np.random.default_rng([seed, noise_seed + 1])
    return chest(Findings.draw(rng), rng, noise_rng=noise_rng)


# What a generator might do to a scan that it copies. The axes are those of `chest`.
DISGUISES: dict[str, Callable[[NDArray[Any], np.random.Generator], NDArray[Any]]] = {
    "noise of 30 HU": lambda hu, rng: np.rint(hu + rng.normal(0, 30, hu.shape)),
    "blur of one voxel": lambda hu, _: np.rint(ndimage.gaussian_filter(hu.astype(float), 1)),
    "shift of two voxels": lambda hu, rng: ndimage.shift(hu, rng.choice([-2, 2], 3), order=0, mode="nearest"),
    "mirrored": lambda hu, _: hu[::-1],
    "resized by 1.3": lambda hu, _: np.rint(
        ndimage.zoom(hu.astype(float), 1.3, order=1, mode="nearest", grid_mode=True)
    ),
}
