"""eval_spec.yaml of a MedMNIST-C task."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from scanjudge.core.schema import Lower, Number, OneOrMore
from scanjudge.ground_truth.task_files import CommonSpec
from scanjudge.kinds.medmnist_c.datasets import DATASETS, Dataset, find_dataset
from scanjudge.kinds.medmnist_c.notes import Difference
from scanjudge.kinds.medmnist_c.origin import IMAGES, Origin

Threshold = Annotated[Number, Field(ge=0, lt=1)]
DatasetName = Annotated[str, AfterValidator(lambda name: find_dataset(name).name)]
Thresholds = Threshold | dict[Annotated[str, Lower], Threshold | list[Threshold]]


def _fitting(thresholds: Thresholds) -> Thresholds:
    by_dataset = thresholds if isinstance(thresholds, dict) else {}
    for name, given in by_dataset.items():
        if name not in DATASETS or not DATASETS[name].thresholds:
            raise ValueError(f"{name} is not a binary or multi-label dataset")
        if isinstance(given, list) and len(given) != DATASETS[name].thresholds:
            raise ValueError(f"{name} needs one number, or one per label")
    return thresholds


class MedMnistSpec(CommonSpec):
    on_missing: Annotated[Literal["reject"], Lower] = "reject"
    thresholds: Annotated[Thresholds, AfterValidator(_fitting)] = 0.5
    datasets: Annotated[list[DatasetName], Field(min_length=1), OneOrMore] | None = None
    seeds: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1), OneOrMore] | None = None
    scores: Annotated[Literal["probabilities", "logits"], Lower] = "probabilities"
    require_auc: bool = False
    check_corruptions: bool = True
    images: dict[DatasetName, Origin] = {}
    left_out: dict[Difference, list[int | DatasetName]] = {}  # the saved seeds and datasets that `predict` passes over

    @property
    def needs_auc(self) -> bool:
        """Whether class labels are refused: by the setting, or because entries will be ranked on an AUC."""
        ranked = [*self.ranking.metrics, *self.ranking.tie_break] if self.ranking else []
        weighted = [name for key in self.weighted_keys.values() for name in key.weights]
        return self.require_auc or any(name.lower().startswith("auc") for name in ranked + weighted)

    def thresholds_of(self, dataset: Dataset) -> list[float]:
        """One for each label of a binary or multi-label dataset."""
        given = self.thresholds.get(dataset.name, 0.5) if isinstance(self.thresholds, dict) else self.thresholds
        return given if isinstance(given, list) else [given] * dataset.thresholds

    def scoring(self) -> dict[str, Any]:
        """Without the settings that only say which keys there are, and what an entry must bring.

        The ranking compares `images` itself, since a result may leave them unstated.
        """
        demands = ("metrics", "datasets", "seeds", "require_auc", "check_corruptions", "left_out", IMAGES)
        return {name: value for name, value in super().scoring().items() if name not in demands}
