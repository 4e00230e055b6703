"""A MedMNIST-C benchmark's metadata."""

from __future__ import annotations

from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.tasks.description import Description
from scanjudge.tasks.medmnist_c.task import METRICS


def describe(folder: TaskFolder) -> Description:
    return Description("medmnist_c", [metric.name for metric in METRICS])
