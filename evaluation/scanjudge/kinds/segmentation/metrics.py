"""The built-in segmentation metrics. They use the contract that a plug-in's metrics use."""

from scanjudge.kinds.segmentation.metric_records import distances, lesion_wise, objects, voxels
from scanjudge.kinds.segmentation.metric_records.common import segmentation_metric

METRICS = (*voxels.METRICS, *distances.METRICS, *lesion_wise.METRICS, *objects.METRICS)

__all__ = ["METRICS", "segmentation_metric"]
