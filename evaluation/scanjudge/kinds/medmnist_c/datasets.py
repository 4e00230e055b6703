"""The twelve datasets, their corruptions and AlexNet's errors. baselines.json carries the credit."""

import json
from dataclasses import dataclass
from pathlib import Path

from scanjudge.core.types import Array
from scanjudge.corruptions.levels import dataset_name
from scanjudge.metrics.robustness import CLEAN as CLEAN
from scanjudge.metrics.robustness import SEVERITIES as SEVERITIES
from scanjudge.metrics.robustness import Truth

_TINY_DENOMINATOR = 0.02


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
    def conditions(self) -> list[str]:
        return [CLEAN, *self.alexnet]

    @property
    def baseline(self) -> dict[str, float]:
        """AlexNet's error on each condition."""
        return {CLEAN: self.alexnet_clean, **self.alexnet}

    @property
    def weak_denominators(self) -> dict[str, float]:
        """The corruptions on which AlexNet is hardly worse than on clean images, or better."""
        differences = {name: error - self.alexnet_clean for name, error in self.alexnet.items()}
        return {name: difference for name, difference in differences.items() if difference < _TINY_DENOMINATOR}

    @property
    def thresholds(self) -> int:
        """How many it takes: none where the highest score decides."""
        return self.classes if self.multi_label else int(self.classes == 2)

    def takes_columns(self, columns: int) -> bool:
        """One column holds class labels, or the positive class's scores."""
        return columns == self.classes or (columns == 1 and not self.multi_label)

    def truth(self, labels: Array) -> Truth:
        return Truth(labels, self.classes, self.multi_label)


_BASELINES = json.loads(Path(__file__).with_name("baselines.json").read_bytes())
CATEGORIES: list[str] = _BASELINES["categories"]
DATASETS = {
    name: Dataset(
        name=name,
        classes=entry["n_classes"],
        multi_label=entry["task"].startswith("multi-label"),
        test_images=entry["n_test"],
        alexnet_clean=entry["alexnet_clean_error"],
        alexnet={corruption: figures["alexnet_error"] for corruption, figures in entry["corruptions"].items()},
        categories={corruption: figures["category"] for corruption, figures in entry["corruptions"].items()},
    )
    for name, entry in _BASELINES["datasets"].items()
}


def find_dataset(name: str) -> Dataset:
    return DATASETS[dataset_name(name)]


def list_corruptions(dataset: str | None = None) -> list[str]:
    """One MedMNIST-C dataset's corruptions in the official order, or those of all twelve."""
    datasets = DATASETS.values() if dataset is None else [find_dataset(dataset)]
    return list(dict.fromkeys(corruption for each in datasets for corruption in each.alexnet))


def alexnet_errors(dataset: str) -> dict[str, float]:
    """AlexNet's balanced error on `clean` and on each corruption: the baseline of `metrics.be` and `metrics.rbe`."""
    return find_dataset(dataset).baseline


def run_name(dataset: str, seed: int | None) -> str:
    """A run is one dataset under one seed."""
    return dataset if seed is None else f"{dataset}_seed{seed}"


def dataset_of(run: str) -> str:
    return run.partition("_")[0]


def seed_of(run: str) -> int | None:
    seed = run.partition("_seed")[2]
    return int(seed) if seed else None
