"""The MedMNIST-C kind's record, its metrics and its starter files."""

from __future__ import annotations

from pathlib import Path

from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.folders import list_files
from scanjudge.tasks.kind import Kind, Starter
from scanjudge.tasks.medmnist_c.datasets import dataset_of_label_file
from scanjudge.tasks.medmnist_c.predicting import schedule
from scanjudge.tasks.medmnist_c.ranking import datasets_of, ranking_extras
from scanjudge.tasks.medmnist_c.resampling import resample
from scanjudge.tasks.medmnist_c.rules import MedMnistRules
from scanjudge.tasks.medmnist_c.spec import MedMnistSpec
from scanjudge.tasks.medmnist_c.task import METRICS, load

_STARTER = Starter(
    [
        "thresholds: 0.5  # for the binary and multi-label datasets; or by dataset, as {breastmnist: 0.35}",
        "scores: probabilities  # or logits",
        "require_auc: false  # true refuses class labels, which give BE and rBE but no AUC",
        "# seeds: [0, 1, 2]  # the seeds that every entry must bring",
    ],
    metrics=(),
)


def is_case_file(name: str) -> bool:
    return dataset_of_label_file(name) is not None


def recognises(folder: TaskFolder) -> bool:
    return any(map(is_case_file, list_files(folder.data)))


KIND = Kind(
    name="medmnist_c",
    title="MedMNIST-C",
    load=load,
    rules=MedMnistRules,
    spec=MedMnistSpec,
    metrics=METRICS,
    part_title="dataset",
    can_exclude_parts=True,
    recognises=recognises,
    is_case_file=is_case_file,
    starter=lambda task: _STARTER,
    resample=resample,
    case_list=datasets_of,
    ranking_extras=ranking_extras,
    section=Path(__file__).with_name("section.html"),
    predicting=lambda: schedule,
)
