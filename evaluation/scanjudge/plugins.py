"""What the author of a plug-in imports. docs/plugins.md shows each in use."""

from scanjudge.core.errors import BadFileError
from scanjudge.core.schema import Settings
from scanjudge.features.backbones import register_backbone
from scanjudge.features.weights import Published
from scanjudge.tasks.file_kind import FilePair, file_kind
from scanjudge.tasks.kind import Kind
from scanjudge.tasks.metric import LEFT_OUT, Metric, metric
from scanjudge.tasks.segmentation.metrics import segmentation_metric
from scanjudge.tasks.segmentation.pair import Pair

__all__ = [
    "LEFT_OUT",
    "BadFileError",
    "FilePair",
    "Kind",
    "Metric",
    "Pair",
    "Published",
    "Settings",
    "file_kind",
    "metric",
    "register_backbone",
    "segmentation_metric",
]
