"""The twelve datasets, their corruptions and AlexNet's errors. baselines.json carries the credit."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path

SEVERITIES = 5
CLEAN = "clean"


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: int
    multi_label: bool
    test_images: int
    alexnet_clean: float
    alexnet: dict[str, float]  # corruption -> balanced error, averaged over the severities
    categories: dict[str, str]

    @property
    def parts(self) -> list[str]:
        return [CLEAN, *self.alexnet]

    @property
    def thresholded(self) -> bool:
        return self.multi_label or self.classes == 2


DATASETS = {
    name: Dataset(
        name,
        entry["n_classes"],
        entry["task"].startswith("multi-label"),
        entry["n_test"],
        entry["alexnet_clean_error"],
        {corruption: figures["alexnet_error"] for corruption, figures in entry["corruptions"].items()},
        {corruption: figures["category"] for corruption, figures in entry["corruptions"].items()},
    )
    for name, entry in json.loads(Path(__file__).with_name("baselines.json").read_bytes())["datasets"].items()
}


def dataset_of_label_file(name: str) -> str | None:
    match = re.fullmatch(r"([a-z]+)(_\d+)?\.np[yz]", name.rsplit("/", 1)[-1].lower())
    return match[1] if match and match[1] in DATASETS else None
