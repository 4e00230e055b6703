"""eval_spec.yaml of a detection task. The settings of single metrics lie with their records."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from scanjudge.core.schema import Lower, Number
from scanjudge.ground_truth.task_files import CommonSpec, MetricNames
from scanjudge.io.placement import Geometry


class DetectionSpec(CommonSpec):
    metrics: MetricNames = ["ap", "auroc", "score"]
    min_iou: Annotated[Number, Field(gt=0, le=1)] = 0.1
    connectivity: Annotated[Literal[6, 18, 26], BeforeValidator(lambda n: int(n) if str(n).isdigit() else n)] = 26
    geometry: Annotated[Geometry, Lower] = "strict"
