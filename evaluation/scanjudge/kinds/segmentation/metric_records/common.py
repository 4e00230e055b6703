"""What several metrics have in common: a direction, a unit, best and worst values, the type of a setting."""

import math
from functools import partial
from typing import Annotated, Literal

from pydantic import BeforeValidator

from scanjudge.contract.metric import metric
from scanjudge.metrics.pair import Pair

# A task file's values arrive as text, which a Literal does not convert.
Connectivity = Annotated[Literal[6, 18, 26], BeforeValidator(lambda n: int(n) if n in ("6", "18", "26") else n)]


def grid_voxels(pair: Pair, _: object = None) -> int:
    """No count of objects is larger."""
    return math.prod(pair.shape)


def grid_volume_ml(pair: Pair, _: object = None) -> float:
    """No volume is larger."""
    return pair.volume_ml(grid_voxels(pair))


segmentation_metric = partial(metric, "segmentation")
share = partial(segmentation_metric, higher_is_better=True, best=1.0, worst=0.0)
distance = partial(segmentation_metric, higher_is_better=False, best=0.0, unit="mm")
volume = partial(segmentation_metric, higher_is_better=False, best=0.0, worst=grid_volume_ml, unit="mL")
miscount = partial(segmentation_metric, higher_is_better=False, best=0.0, worst=grid_voxels)
