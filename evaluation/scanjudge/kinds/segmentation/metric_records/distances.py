"""Metrics of the distances between a region's two surfaces."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from scanjudge.core.errors import ChallengeError
from scanjudge.core.schema import Lower, NonNegative, Positive, Settings
from scanjudge.kinds.segmentation.metric_records.common import Connectivity, distance, share
from scanjudge.metrics.pair import Distance, Pair


class SurfaceSettings(Settings):
    surface: Annotated[Literal["directed", "pooled", "area_weighted"], Lower] = Field(
        "directed", description="as MONAI; pooled is MedPy's, area_weighted is surface-distance's"
    )
    surface_connectivity: Connectivity = Field(
        6, description="a voxel is on the surface if one of that many neighbours is outside"
    )
    distance_unit: Annotated[Literal["mm", "voxels"], Lower] = Field(
        "mm", description="or voxels, in which penalty_mm and nsd_tolerance_mm then count too"
    )

    @model_validator(mode="after")
    def _has_border_voxels(self) -> Self:
        if self.surface == "area_weighted" and self.surface_connectivity != 6:
            raise ValueError("surface_connectivity chooses border voxels, which `surface: area_weighted` does not use")
        return self

    @property
    def in_voxels(self) -> bool:
        return self.distance_unit == "voxels"


class PenaltySettings(Settings):
    penalty_mm: Positive | None = Field(
        None, description="the distance when one side is empty; by default the grid's diagonal, or 374 for a lesion"
    )


class ToleranceSettings(Settings):
    nsd_tolerance_mm: NonNegative | dict[str, NonNegative] = Field(1.0, description="or one value per region")

    def tolerance(self, region: str) -> float:
        if not isinstance(self.nsd_tolerance_mm, dict):
            return self.nsd_tolerance_mm
        if region not in self.nsd_tolerance_mm:
            raise ChallengeError("nsd_tolerance_mm must give one value, or one for each region by name.")
        return self.nsd_tolerance_mm[region]


class DistanceSettings(PenaltySettings, SurfaceSettings):
    def diagonal(self, pair: Pair) -> float:
        return math.hypot(*pair.shape) if self.in_voxels else pair.diagonal_mm

    def distance(self, pair: Pair, name: Distance) -> float:
        penalty = self.penalty_mm or self.diagonal(pair)
        return pair.distance(name, penalty, self.surface, self.surface_connectivity, self.in_voxels)


class NsdSettings(ToleranceSettings, SurfaceSettings):
    pass


def worst_distance(pair: Pair, settings: DistanceSettings) -> float:
    """A penalty can be shorter than a real distance, and a failed case must never beat one that was sent."""
    return max(settings.penalty_mm or 0.0, settings.diagonal(pair))


@distance(key="ASSD", settings=DistanceSettings, worst=worst_distance)
def assd(pair: Pair, settings: DistanceSettings) -> float:
    """The mean distance to the other surface, over both surfaces together."""
    return settings.distance(pair, "assd")


@distance(key="MASD", settings=DistanceSettings, worst=worst_distance)
def masd(pair: Pair, settings: DistanceSettings) -> float:
    """The mean of the two directions' mean distances, so that both surfaces weigh the same."""
    return settings.distance(pair, "masd")


@share(key="NSD", settings=NsdSettings)
def nsd(pair: Pair, settings: NsdSettings) -> float:
    """The share of both surfaces that lies within the tolerance of the other."""
    return pair.nsd(
        settings.tolerance(pair.region), settings.surface, settings.surface_connectivity, settings.in_voxels
    )


@distance(key="HD95", settings=DistanceSettings, worst=worst_distance)
def hd95(pair: Pair, settings: DistanceSettings) -> float:
    """The 95th percentile of the distances between the surfaces."""
    return settings.distance(pair, "hd95")


@distance(key="HD", settings=DistanceSettings, worst=worst_distance)
def hd(pair: Pair, settings: DistanceSettings) -> float:
    """The largest distance from either surface to the other."""
    return settings.distance(pair, "hd")


METRICS = (hd, hd95, assd, masd, nsd)
