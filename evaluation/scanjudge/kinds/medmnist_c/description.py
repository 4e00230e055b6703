"""A MedMNIST-C benchmark's metadata."""

from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.kinds.description import Description
from scanjudge.kinds.medmnist_c.metrics import METRIC_NAMES


def describe(folder: TaskFolder) -> Description:
    return Description("medmnist_c", METRIC_NAMES)
