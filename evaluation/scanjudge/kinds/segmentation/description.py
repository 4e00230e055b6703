"""A segmentation benchmark's metadata."""

from scanjudge.core.schema import validated
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.task_files import SPEC_FILE
from scanjudge.kinds.description import Description
from scanjudge.kinds.segmentation.spec import SegmentationSpec


def describe(folder: TaskFolder) -> Description:
    """The settings of single metrics are passed over; loading the task checks them."""
    of_kind = {name: value for name, value in folder.raw_spec.items() if name in SegmentationSpec.model_fields}
    spec = validated(SegmentationSpec, of_kind, f"{SPEC_FILE} of task {folder.id}")
    return Description("3d_volumetric", list(spec.metrics), spec.regions(), spec.label_space or {})
