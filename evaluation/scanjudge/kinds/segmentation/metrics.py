"""The built-in segmentation metrics. They use the contract that a plug-in's metrics use."""

from scanjudge.kinds.segmentation.metric_records import distances, objects, voxels

METRICS = (*voxels.METRICS, *distances.METRICS, *objects.METRICS)
