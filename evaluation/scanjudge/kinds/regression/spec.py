"""eval_spec.yaml of a regression task."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from scanjudge.core.schema import NonNegative, Number, Settings
from scanjudge.ground_truth.task_files import CommonSpec, Names

SURVIVAL = "survival"
LARGEST = 1e30  # the square of an error, and the variance of that, are still floats
Direction = Literal["later_event", "higher_risk"]
_Words = BeforeValidator(lambda text: "_".join(text.lower().replace("-", " ").split()) if type(text) is str else text)
_Bound = Annotated[Number, Field(ge=-LARGEST, le=LARGEST)]
OF_SURVIVAL = ("larger_means", "time_column", "event_column")
OF_NUMBERS = ("targets", "unit", "value_range")
_NO_RULES = ("metrics", "targets", "unit", "time_column", "event_column")


class RegressionSpec(CommonSpec):
    targets: Annotated[Names, Field(min_length=1)] | None = None  # the columns of the ground truth that count
    unit: str = ""
    value_range: tuple[_Bound, _Bound] | None = None
    without_ids: Annotated[Literal["refuse", "by_position"], _Words] = "refuse"
    larger_means: Annotated[Direction | None, _Words] = None
    time_column: str | None = None
    event_column: str | None = None

    @model_validator(mode="after")
    def _has_ascending_range(self) -> Self:
        if self.value_range and self.value_range[0] >= self.value_range[1]:
            raise ValueError("value_range should give the lowest value, then the highest")
        return self

    def scoring(self) -> dict[str, Any]:
        """Without what only chooses or names the keys, or is in the references' digest."""
        return {name: value for name, value in super().scoring().items() if name not in _NO_RULES}


class TieSettings(Settings):
    tied_within: NonNegative = Field(0.0, description="in c_index, predictions this close together are tied")
