"""A generator's scores from arrays or tensors, for a training loop."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scanjudge.contract.task import Gathered
from scanjudge.core.console import announce
from scanjudge.core.errors import BadFileError, Finding, SubmissionError, UsageError
from scanjudge.core.types import Array
from scanjudge.execution.jobs import Runtime
from scanjudge.execution.resources import check_device, usable_gpus
from scanjudge.features import measure
from scanjudge.features.preprocess import PLANES
from scanjudge.features.volumes import Volume
from scanjudge.io.grid import Grid
from scanjudge.kinds.ct_generation import metrics
from scanjudge.kinds.ct_generation.evidence import Collector, Summary
from scanjudge.kinds.ct_generation.extraction import extraction_for
from scanjudge.kinds.ct_generation.gathering import Sides
from scanjudge.kinds.ct_generation.spec import CtSpec, comparison_settings
from scanjudge.kinds.ct_generation.training import TrainingScan, TrainingSet
from scanjudge.results.cases import CaseTable

Spacing = float | Sequence[float]


class Scores(dict[str, float]):
    """Key -> score. `notices` say how far the scores can be trusted.

    `copies` maps the index of each generated volume that is a copy to the index of its training volume.
    """

    def __init__(self, scores: dict[str, float], notices: list[str], copies: dict[int, int]) -> None:
        super().__init__(scores)
        self.notices = notices
        self.copies = copies


class VolumeMetrics:
    """Scores generated volumes against `real` ones, as `scanjudge compare` does with files.

    Volumes are arrays or tensors: one (x, y, z), a batch (n, x, y, z) or (n, 1, x, y, z), or any iterable of those.
    `spacing_mm` is the voxel size along x, y and z, and `axes` says where each of them points, as in nibabel.
    `settings` are those of eval_spec.yaml, such as `intensity=(0, 1)` or `metrics=["kid"]`. The networks and the real
    volumes' features are kept between calls; the volumes are not. Unusable input raises `UsageError`, a `ValueError`.
    """

    def __init__(
        self,
        real: Any,
        spacing_mm: Spacing,
        *,
        training: Any = None,
        axes: str = "RAS",
        device: str = "auto",
        batch_size: int | None = None,
        weights: str | Path | None = None,
        offline: bool = False,
        **settings: Any,
    ) -> None:
        self._spec = CtSpec(**comparison_settings(settings, training is not None))
        if self._spec.paired or self._spec.count:
            raise UsageError("Arrays are unpaired and of any number, so there is no `paired` or `count`.")
        self._steps = _directions(axes)
        self._spacing_mm = _spacing(spacing_mm)
        check_device(device)
        gpus = usable_gpus(device) if self._spec.backbones() else []
        self._runtime = Runtime(gpus[0] if gpus else "cpu", batch_size)
        weights = Path(weights) if weights else None
        self._extraction = extraction_for(self._spec, Path.cwd(), weights=weights, offline=offline)
        self._networks: measure.Loaded = {}
        self._announced: set[Finding] = set()

        self._training = None
        if training is not None:
            scans = self._volumes(training, None, "training")
            self._training = TrainingSet([TrainingScan.of(str(n), volume) for n, volume in enumerate(scans)])
            if not self._training.scans:
                raise UsageError("training holds no volumes.")
        collector = Collector(self._spec, halves=False)
        self._collect(collector, self._volumes(real, None, "real"), is_reference=True)
        self._real = _summary(collector, "real")
        self.reset()

    def reset(self) -> None:
        """Forgets the generated volumes."""
        self._generated = Collector(self._spec, halves=False, reference=self._real, training=self._training)

    def update(self, volumes: Any, spacing_mm: Spacing | None = None) -> None:
        """Adds generated volumes, by default with the real ones' spacing. If one is refused, those before it count."""
        self._collect(self._generated, self._volumes(volumes, spacing_mm, "generated"), is_reference=False)

    def compute(self) -> Scores:
        """The scores of the volumes added since the last `reset`. Each notice is logged the first time."""
        generated = _summary(self._generated, "generated")
        gathered = Gathered(CaseTable(), {}, {}, list(generated.notices))
        try:
            Sides(self._spec, self._real, generated).fill(gathered)
        except SubmissionError as error:
            raise UsageError(str(error.problems[0])) from None
        notices = [*self._extraction.notices, *gathered.notices, *gathered.private_notices]
        notices += self._training.notices if self._training else []
        announce([notice for notice in notices if notice not in self._announced], hide_cases=False)
        self._announced.update(notices)
        copies = {int(case): int(copy.source.name) for case, copy in generated.copies.items()}
        return Scores(_scores(self._spec, gathered), [str(notice) for notice in notices], copies)

    def features(self, volumes: Any, spacing_mm: Spacing | None = None) -> dict[str, Array]:
        """These volumes' features, without adding them: `fvd` has a row per volume, `XY`, `XZ` and `YZ` one per slice.

        A network that no metric in use needs gives none.
        """
        plan = self._extraction.plan(is_reference=False)
        records = [
            measure.volume_features(volume, plan, self._runtime, self._networks)
            for volume in self._volumes(volumes, spacing_mm, "given")
        ]
        names = [name for name in ("fvd", *PLANES) if records and name in records[0]]
        return {name: np.vstack([record[name] for record in records]) for name in names}

    @property
    def real_features(self) -> Array:
        """A row for each real volume: those that FVD, KID, precision and its kin compare."""
        return np.array(list(self._real.fvd.values()))

    @property
    def generated_features(self) -> Array:
        """The same for the volumes added since the last `reset`."""
        return np.array(list(self._generated.by_case("fvd").values()))

    def _collect(self, collector: Collector, volumes: Iterable[Volume], *, is_reference: bool) -> None:
        for volume in volumes:
            plan = self._extraction.plan(is_reference=is_reference, position=len(collector))
            features = measure.volume_features(volume, plan, self._runtime, self._networks)
            collector.add(str(len(collector)), features | measure.voxel_record(volume, plan))

    def _volumes(self, given: Any, spacing_mm: Spacing | None, role: str) -> Iterator[Volume]:
        steps = self._steps * (self._spacing_mm if spacing_mm is None else _spacing(spacing_mm))
        for n, values in enumerate(_arrays(given)):
            try:
                grid = Grid.placed(values.shape, 3, steps, np.zeros(3))
                yield self._spec.reading().from_array(values, grid, is_reference=role in ("real", "training"))
            except BadFileError as error:
                raise UsageError(str(error.about(f"{role} volume {n}"))) from None


def _scores(spec: CtSpec, gathered: Gathered) -> dict[str, float]:
    assert gathered.evidence
    weights = np.ones((1, len(gathered.evidence.cases)))
    scores: dict[str, float] = {}
    for metric in metrics.in_use(spec, has_prompts=False):
        if metric.name not in gathered.left_out:
            by_part = metric.scores(gathered.evidence, weights, None)
            scores |= {key.name: float(by_part[key.part].draws[0]) for key in metrics.keys_of([metric])}
    return scores


def _directions(axes: str) -> Array:
    """A column for each axis of the arrays, in RAS."""
    towards = dict(zip("RASLPI", np.vstack([np.eye(3), -np.eye(3)]), strict=True))
    columns = [towards[letter] for letter in axes.upper() if letter in towards]
    if len(axes) != 3 or len(columns) != 3 or not np.linalg.det(columns):
        raise UsageError(f"axes must have one letter each of R or L, A or P, and S or I, such as RAS; got {axes!r}.")
    return np.transpose(columns)


def _spacing(spacing_mm: Spacing) -> Array:
    sizes = np.asarray(spacing_mm, float)
    if sizes.shape not in ((), (3,)) or not (sizes > 0).all():
        raise UsageError(f"spacing_mm must be one positive number or three, got {spacing_mm!r}.")
    return sizes


def _arrays(given: Any) -> Iterator[Array]:
    """Each 3D volume in `given`. A tensor leaves its device one volume at a time."""
    if not hasattr(given, "shape"):
        if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
            raise UsageError(f"Expected arrays or tensors, got {type(given).__name__}. For files, use `compare`.")
        for item in given:
            yield from _arrays(item)
    elif len(given.shape) == 3:
        values = np.asarray(given.detach().float().cpu() if hasattr(given, "detach") else given)
        if values.dtype.kind not in "biuf" or not values.size:
            raise UsageError(f"A volume must hold real numbers, got {values.dtype} of shape {values.shape}.")
        yield values if values.dtype.kind != "b" and values.dtype != np.float16 else values.astype(np.float32)
    elif len(given.shape) == 4 or (len(given.shape) == 5 and given.shape[1] == 1):
        yield from _arrays(iter(given))
    else:
        raise UsageError(f"Expected the shape (x, y, z), (n, x, y, z) or (n, 1, x, y, z), got {tuple(given.shape)}.")


def _summary(collector: Collector, role: str) -> Summary:
    if len(collector) < 2:
        raise UsageError(f"Scores need at least two {role} volumes, got {len(collector)}.")
    return collector.summary()
