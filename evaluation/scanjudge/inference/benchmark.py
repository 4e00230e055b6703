"""A named benchmark: its metadata, and scoring a model on it through the container's own path."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scanjudge.bundles import find_bundle
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import Templates
from scanjudge.ground_truth.splits import require_splits
from scanjudge.results.model import Result
from scanjudge.tasks.segmentation.spec import SegmentationSpec

if TYPE_CHECKING:
    from scanjudge.inference import Predictor


@dataclass(frozen=True, repr=False)
class ScoreReport:
    """`macro` is region -> metric -> mean over cases, and `per_case` is case -> region -> metric -> value.

    `headline` is metric -> mean over cases of each case's mean over regions, and `metrics` is what
    metrics.json holds. Only `metrics` is rounded.
    """

    task_id: str
    macro: dict[str, dict[str, float]]
    per_case: dict[str, dict[str, dict[str, float]]]
    headline: dict[str, float]
    metrics: dict[str, float]
    notices: list[str]

    @classmethod
    def of(cls, result: Result) -> ScoreReport:
        ((task_id, task),) = result.details["tasks"].items()
        by_region: dict[Any, dict[str, float]] = {}
        for key in task["keys"]:
            by_region.setdefault(key["part"], {})[key["metric"]] = task["scores"][key["name"]]
        headline = by_region.pop(None)
        return cls(task_id, by_region, task["per_case"], headline, result.metrics, result.notices)

    def __repr__(self) -> str:
        metrics = list(next(iter(self.macro.values())))
        rows = [*self.macro.items(), ("headline", self.headline)]
        width = max(len(name) for name, _ in rows)
        lines = [
            f"Report for {self.task_id}, {len(self.per_case)} cases",
            " " * width + "".join(f"{m:>13}" for m in metrics),
        ]
        return "\n".join(
            lines + [f"{name:{width}}" + "".join(f"{row[m]:13.4f}" for m in metrics) for name, row in rows]
        )


Report = ScoreReport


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

    def _split(self, name: str) -> list[str]:
        return require_splits(self.folder, *filter(None, [self.data_root]))[name]

    @property
    def train(self) -> list[str]:
        """Case ids from the manifest, in the bundle or in the `data_root` given to `load_benchmark`."""
        return self._split("train")

    @property
    def test(self) -> list[str]:
        return self._split("test")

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
        limits. `output` keeps the predictions and results; `options` go to `scanjudge.inference.run.predict`.
        """
        from scanjudge.inference.run import predict

        with tempfile.TemporaryDirectory(prefix="scanjudge-") as scratch:
            root = data_root or self.data_root or self.folder
            result = predict(
                predictor, self.folder, root, output or scratch, split=split, templates=templates, score=True, **options
            )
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
    info, is_segmentation = place.info, place.info.kind in (None, "segmentation")
    spec = place.spec(SegmentationSpec) if is_segmentation else SegmentationSpec()
    return Benchmark(
        task_id=place.id,
        modality=info.modality,
        anatomy=info.anatomy,
        mode=info.mode or ("3d_volumetric" if is_segmentation else str(info.kind)),
        regions=spec.regions(),
        metrics=list(spec.metrics if is_segmentation else place.raw_spec.get("metrics", [])),
        label_space=spec.label_space or {},
        label_convention=info.label_convention,
        folder=folder,
        data_root=Path(data_root) if data_root else None,
    )
