"""What the author of a plug-in imports: the whole contract. docs/plugins.md shows it in use."""

from scanjudge.contract.definition import Definition
from scanjudge.contract.evidence import OVERALL, Evidence, Measurements, Score
from scanjudge.contract.file_kind import FilePair, file_kind
from scanjudge.contract.inputs import Case, Input, WholeCase
from scanjudge.contract.kind import Kind, Sharing
from scanjudge.contract.metric import LEFT_OUT, Metric, metric
from scanjudge.contract.offers import Audit, Preparing, Recognition, Report, Starter, StarterLines
from scanjudge.contract.places.one_file import OneFile
from scanjudge.contract.places.per_case import PerCase
from scanjudge.contract.reader import Expected, Read, Reader
from scanjudge.contract.readers.content import Content
from scanjudge.contract.readers.images import Mask, Volume
from scanjudge.contract.readers.label_maps import LabelMap
from scanjudge.contract.rules import Place
from scanjudge.contract.task import Gathered, Scoring, Task
from scanjudge.core.errors import BadFileError
from scanjudge.core.schema import Settings
from scanjudge.features.backbones import register_backbone
from scanjudge.features.weights import Published
from scanjudge.ground_truth.task_files import CommonSpec
from scanjudge.kinds.segmentation.metric_records.common import segmentation_metric
from scanjudge.metrics.pair import Pair
from scanjudge.results.cases import WHOLE

__all__ = [
    "LEFT_OUT",
    "OVERALL",
    "WHOLE",
    "Audit",
    "BadFileError",
    "Case",
    "CommonSpec",
    "Content",
    "Definition",
    "Evidence",
    "Expected",
    "FilePair",
    "Gathered",
    "Input",
    "Kind",
    "LabelMap",
    "Mask",
    "Measurements",
    "Metric",
    "OneFile",
    "Pair",
    "PerCase",
    "Place",
    "Preparing",
    "Published",
    "Read",
    "Reader",
    "Recognition",
    "Report",
    "Score",
    "Scoring",
    "Settings",
    "Sharing",
    "Starter",
    "StarterLines",
    "Task",
    "Volume",
    "WholeCase",
    "file_kind",
    "metric",
    "register_backbone",
    "segmentation_metric",
]
