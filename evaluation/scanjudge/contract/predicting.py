"""What a kind of task offers so that `scanjudge predict` can run a model on it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from scanjudge.contract.definition import Definition
from scanjudge.core.types import Array
from scanjudge.ground_truth.layouts import Layout


class Model(Protocol):
    """A predictor, wherever it runs. It is handed images only. A call that fails raises `BadFileError`."""

    @property
    def batch_size(self) -> int: ...

    def predict(self, image: Array) -> Array:
        """The result for one float32 image, channels first."""

    def predict_each(self, images: Array) -> Array:
        """The stacked results for a stack of images. These may have any type: they become float32 batch by batch."""


class ModelCase(Protocol):
    """The images behind one saved file."""

    @property
    def name(self) -> str: ...

    @property
    def file_name(self) -> str: ...

    def images_key(self) -> str:
        """Changes whenever the images do."""

    def calls(self, model: Model) -> int:
        """How many results there will be."""

    def results(self, model: Model) -> Iterator[Array]:
        """The model's result for each call. Raises `BadFileError` for one that could not be scored."""

    def file_content(self, results: Sequence[Array]) -> bytes:
        """The file that a participant would send."""


@dataclass(frozen=True)
class Series:
    """Cases for which the model is loaded once, and whose files share a folder."""

    cases: Sequence[ModelCase]
    folder: str = ""  # below predictions/
    title: str = "Predicting"
    load_arguments: Mapping[str, object] = field(default_factory=dict)  # `load()` gets those that it names


@dataclass(frozen=True)
class Schedule:
    """All that one run predicts. Its input has been checked as far as headers allow."""

    series: Sequence[Series]
    go_on_after_failure: bool = False
    layout: Layout | None = None
    scoring_settings: Callable[[], Mapping[str, Any]] = dict  # replace the task's; asked for once the files are saved


@dataclass(frozen=True)
class Request:
    """The options of `predict` that are a kind's to interpret. The data root, layout and split are in the task."""

    predictions: Path
    score: bool
    on_missing: str | None = None
    datasets: Sequence[str] = ()
    seed: int | None = None


Scheduler = Callable[[Definition, Request], Schedule]  # what `Kind.predicting` gives
