"""The built-in segmentation metrics. They use the contract that a plug-in's metrics use.

The kernels are slow to import, and `check` and `rank` need the records only, so functions import what they need.
"""

from scanjudge.tasks.segmentation.metrics import distances, lesion_wise, objects, voxels
from scanjudge.tasks.segmentation.metrics.common import segmentation_metric

METRICS = (*voxels.METRICS, *distances.METRICS, *lesion_wise.METRICS, *objects.METRICS)

__all__ = ["METRICS", "segmentation_metric"]
