"""eval_spec.yaml of a MedMNIST-C task."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from scanjudge.core.schema import Lower, Number, OneOrMore
from scanjudge.ground_truth.task_files import CommonSpec
from scanjudge.tasks.medmnist_c.datasets import find_dataset
from scanjudge.tasks.medmnist_c.values import Expectation

Threshold = Annotated[Number, Field(ge=0, lt=1)]
DatasetName = Annotated[str, AfterValidator(lambda name: find_dataset(name).name)]


class MedMnistSpec(CommonSpec):
    on_missing: Annotated[Literal["reject"], Lower] = "reject"
    thresholds: Threshold | dict[Annotated[str, Lower], Threshold | list[Threshold]] = 0.5
    datasets: Annotated[list[DatasetName], Field(min_length=1), OneOrMore] | None = None
    seeds: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1), OneOrMore] | None = None
    scores: Annotated[Literal["probabilities", "logits"], Lower] = "probabilities"
    require_auc: bool = False
    check_corruptions: bool = True

    @property
    def needs_auc(self) -> bool:
        """Whether class labels are refused: by the setting, or because entries will be ranked on an AUC."""
        ranked = [*self.ranking.metrics, *self.ranking.tie_break] if self.ranking else []
        weighted = [name for key in self.weighted_keys.values() for name in key.weights]
        return self.require_auc or any(name.lower().startswith("auc") for name in ranked + weighted)

    def expectation(self, dataset: str, images: int) -> Expectation:
        return Expectation(dataset, images, self.scores == "logits", self.needs_auc, self.check_corruptions)

    def scoring(self) -> dict[str, Any]:
        """Without the settings that only say what an entry must bring."""
        demands = ("datasets", "seeds", "require_auc", "check_corruptions")
        return {name: value for name, value in super().scoring().items() if name not in demands}
