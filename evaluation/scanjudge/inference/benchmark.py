"""A named benchmark: its metadata, and scoring a model on it through the container's own path."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import Templates, require_splits
from scanjudge.ground_truth.task_files import find_bundle
from scanjudge.inference.predictors import Predictor
from scanjudge.kinds.description import describe
from scanjudge.results.keys import ACROSS, WEIGHTED
from scanjudge.results.model import Result


@dataclass(frozen=True, repr=False)
class ScoreReport:
    """`macro` is region -> metric -> mean over cases, and `per_case` is case -> region -> metric -> value.

    `headline` is metric -> mean over cases of each case's mean over regions, and `metrics` is what
    metrics.json holds. Only `metrics` is rounded. For a classifier, `macro` goes by dataset.
    """

    task_id: str
    macro: dict[str, dict[str, float]]
    per_case: dict[str, dict[str, dict[str, float]]]
    headline: dict[str, float]
    metrics: dict[str, float]
    notices: list[str]

    @classmethod
    def of(cls, result: Result) -> Self:
        (task,) = result.tasks.values()
        headline = {}
        macro: dict[str, dict[str, float]] = {}
        for key in task.keys:
            if key.part is None:
                headline[key.name if key.metric in (WEIGHTED, ACROSS) else key.metric] = task.scores[key.name]
            else:
                macro.setdefault(key.part, {})[key.metric] = task.scores[key.name]
        return cls(task.id, macro, task.cases.view(), headline, result.metrics, result.notices)

    def __repr__(self) -> str:
        metrics = list(dict.fromkeys(metric for row in self.macro.values() for metric in row)) or list(self.headline)
        rows = [*self.macro.items(), ("headline", self.headline)]
        width = max(len(name) for name, _ in rows)
        lines = [
            f"Report for {self.task_id}, {len(self.per_case)} cases",
            " " * width + "".join(f" {metric:>12}" for metric in metrics),
        ]
        for name, row in rows:
            cells = (f"{row[m]:.4f}".rjust(max(12, len(m))) if m in row else " " * max(12, len(m)) for m in metrics)
            lines.append(" ".join([name.ljust(width), *cells]))
        return "\n".join(lines)


@dataclass(frozen=True)
class Benchmark:
    """A bundle's metadata. Reading it needs neither the manifest nor the data."""

    task_id: str
    modality: str | None
    anatomy: str | None
    mode: str
    regions: dict[str, list[int]]
    metrics: list[str]
    label_space: dict[int, str]
    label_convention: str | None
    folder: Path
    data_root: Path | None = None

    @property
    def train(self) -> list[str]:
        """Case ids from the manifest, in the bundle or in the `data_root` given to `load_benchmark`."""
        return require_splits(self.folder, self.data_root or self.folder)["train"]

    @property
    def test(self) -> list[str]:
        return require_splits(self.folder, self.data_root or self.folder)["test"]

    def evaluate(
        self,
        predictor: Predictor | str | Path,
        data_root: str | Path | None = None,
        split: str = "test",
        templates: Templates = None,
        *,
        output: str | Path | None = None,
        **options: Any,
    ) -> ScoreReport:
        """Run `predictor` on every case of the split and score it.

        An object runs in this process. A model folder or repository runs in a child process, with time
        limits. `output` keeps the predictions and results; `options`, such as a classifier's `dataset` and `seed`, go
        to `scanjudge.predict`.
        """
        from scanjudge.inference.run import predict

        layout: dict[str, Any] = {} if templates is None else {"layout": templates}
        root = data_root or self.data_root or self.folder
        with tempfile.TemporaryDirectory(prefix="scanjudge-") as scratch:
            folder = output or scratch
            result = predict(predictor, self.folder, root, folder, split=split, score=True, **layout, **options)
        assert result is not None
        return ScoreReport.of(result)


def load_benchmark(
    name: str | Path | None = None, data_root: str | Path | None = None, *, name_or_dir: str | Path | None = None
) -> Benchmark:
    """A shipped bundle by name, or a folder with task.yaml. Raises `ValueError` if it is neither.

    `name_or_dir` is MedOtter's word for `name`.
    """
    given = [value for value in (name, name_or_dir) if value is not None]
    if len(given) != 1:
        raise TypeError("load_benchmark() takes one of name and name_or_dir")
    folder = find_bundle(given[0])
    place = TaskFolder(folder, folder)
    description = describe(place)
    return Benchmark(
        task_id=place.id,
        modality=place.info.modality,
        anatomy=place.info.anatomy,
        mode=place.info.mode or description.mode,
        regions=description.regions,
        metrics=description.metrics,
        label_space=description.label_space,
        label_convention=place.info.label_convention,
        folder=folder,
        data_root=Path(data_root) if data_root else None,
    )
