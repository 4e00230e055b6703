"""FLARE 2022: long vessels count only where the reference follows them, and a poor Dice forfeits the NSD."""

from pydantic import Field

from scanjudge.kinds.segmentation.metrics import nsd, share
from scanjudge.kinds.segmentation.spec import NsdSettings
from scanjudge.metrics.geometry.masks import Mask
from scanjudge.metrics.overlap import Overlap
from scanjudge.metrics.surface import SurfaceDistances
from scanjudge.plugins import Pair, Settings

LEAST_DICE = 0.2


class CutSettings(Settings):
    cut_to_reference: bool = Field(False, description="score only the slices from the reference's first to its last")


class CutNsdSettings(CutSettings, NsdSettings):
    pass


def _cut(pair: Pair, settings: CutSettings) -> tuple[Mask, Mask] | None:
    """Both masks from the reference's first slice up to, but not including, its last. None if they stay whole."""
    has_slices = len(pair.shape) == 3
    if not (settings.cut_to_reference and has_slices and pair.overlap.reference and pair.overlap.prediction):
        return None
    reference, prediction = pair.masks
    (first, *_), (end, *_) = reference.box()
    columns, rows, _ = pair.shape
    slab = Mask.of_box([first, 0, 0], [max(end - 1, first + 1), rows, columns])
    return reference.intersect(slab), prediction.intersect(slab)


@share(key="Dice", settings=CutSettings)
def flare_dice(pair: Pair, settings: CutSettings) -> float:
    """Dice, after the cut."""
    masks = _cut(pair, settings)
    return (Overlap.of(*masks) if masks else pair.overlap).dice


@share(key="NSD", settings=CutNsdSettings)
def flare_nsd(pair: Pair, settings: CutNsdSettings) -> float:
    """NSD after the cut, or 0 if Dice is under 0.2."""
    if flare_dice(pair, settings) < LEAST_DICE:
        return 0.0
    if masks := _cut(pair, settings):
        spacing = pair.spacing_kji(settings.in_voxels)
        surfaces = SurfaceDistances(*masks, spacing, settings.surface, settings.surface_connectivity)
        return surfaces.nsd(settings.tolerance(pair.region))
    return float(nsd(pair, settings))
