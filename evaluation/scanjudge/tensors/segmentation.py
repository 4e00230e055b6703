"""Segmentation scores for a training loop. Each case takes the engine's own path, from its labels onward."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic_core import PydanticSerializationError, from_json, to_json

from scanjudge.contract.readers.label_maps import LabelRuns
from scanjudge.contract.rules import Assignment, Expected
from scanjudge.contract.task import PREDICTION, Case, Context
from scanjudge.core.console import announce
from scanjudge.core.errors import BadFileError, ChallengeError, Finding, UsageError, excerpt
from scanjudge.core.types import Array, Record, spanned_axes
from scanjudge.engine.load import LoadedTask, load_task
from scanjudge.engine.measure import measure
from scanjudge.engine.score import Uncertainty, score
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.execution.runner import open_runner
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.task_files import SPEC_FILE, TASK_FILE
from scanjudge.io.folders import write_json
from scanjudge.io.grid import Grid
from scanjudge.io.placement import ReferenceGrid
from scanjudge.kinds.segmentation.loading import on_grids
from scanjudge.kinds.segmentation.overlaps import Key, Overlapping
from scanjudge.kinds.segmentation.structures import Segmentation
from scanjudge.metrics.geometry.runs import Runs
from scanjudge.pipeline import require_distinct_keys, with_published
from scanjudge.results.model import Result
from scanjudge.tensors import batches
from scanjudge.tensors.batches import Image, Tensor
from scanjudge.tensors.channels import NESTED, Channels, stated_order

_KIND = "segmentation"
_OF_RULES = ("metrics", "ranking", "weighted_keys")
_REFERENCE, _ROI = "reference", "roi"


@dataclass(frozen=True)
class _HeldCase(Case):
    """A case whose inputs have no files."""

    held: Mapping[str, Runs] = field(kw_only=True)

    def __contains__(self, role: str) -> bool:
        return role in self.held

    def __getitem__(self, role: str) -> Runs:
        return self.held[role]


class _Measured(NamedTuple):
    """All that stays of a case."""

    grid: Grid
    record: Record
    is_named: bool
    had_rival: bool = False  # `merge` met another prediction for it

    def differs_from(self, other: "_Measured") -> bool:
        return any(self.record[part] != other.record[part] for part in ("digest", "values", "terms"))


class SegmentationMetrics:
    """Scores batches of arrays or tensors, as `scanjudge evaluate` does with files.

    `labels` gives each label its name, as in `{1: "liver", 2: "tumour"}`. `metrics` and `settings` are those of
    eval_spec.yaml, and `mode` that of task.yaml. With `extends` or an instance mode, `labels` may be None.
    `channels` says what each channel of a batch holds: names of regions as in `["TC", "WT", "ET"]`, or labels' values.
    Unusable input raises `UsageError`, a `ValueError`, and leaves the state as it was.
    """

    def __init__(
        self,
        labels: Mapping[int, str] | None,
        *,
        metrics: str | Sequence[str] | None = None,
        spacing_mm: float | Sequence[float] | None = None,
        channels: Sequence[str | int] | None = None,
        mode: str | None = None,
        **settings: Any,
    ) -> None:
        are_numbered = isinstance(labels, Mapping) and all(str(label).isdecimal() for label in labels)
        if not (are_numbered or labels is None) or "label_space" in settings:
            raise UsageError('labels must give each label its name, as in {1: "liver", 2: "tumour"}.')
        if {"probabilities", "consensus"} & settings.keys():
            raise UsageError("Several raters and probability maps are scored from files, by scanjudge.evaluate.")
        if isinstance(ignored := settings.get("ignore_label"), int) and ignored < 0:
            raise UsageError(f"A label cannot be negative, so give label_map={{{ignored}: 255}}, ignore_label=255.")
        given = {"label_space": labels, "metrics": metrics, "channels": channels}
        settings |= {name: value for name, value in given.items() if value is not None}
        try:
            self._settings = from_json(to_json(settings, inf_nan_mode="strings", fallback=lambda array: array.tolist()))
        except (AttributeError, TypeError, PydanticSerializationError):
            raise UsageError("Settings must be numbers, texts, lists and dicts, as eval_spec.yaml has them.") from None
        if spacing_mm is not None:
            batches.spacings(spacing_mm, cases=1, ndim=2 if np.size(spacing_mm) == 2 else 3)
        stated = self._settings.pop("channels", None)
        self._mode = mode
        self._spacing_mm = spacing_mm
        self._announced: set[Finding] = set()
        self.reset()
        if not self._task_on({"any": Grid((2, 2, 2))}).task.spec.regions():
            raise UsageError('labels must name a label other than 0, the background, as in {1: "liver"}.')
        self._channels: list[Key] | None = None if stated is None else stated_order(stated, self._loaded.task.spec)

    def reset(self) -> None:
        """Forgets all cases."""
        self._cases: dict[str, _Measured] = {}

    def update(
        self, *, reference: Tensor, prediction: Tensor, spacing_mm: Any = None, cases: Any = None, roi: Tensor = None
    ) -> None:
        """Adds a batch: (n, channels, x, y) or (n, channels, x, y, z), or a list of its cases.

        One channel holds labels. Several hold what `channels` says or, without it, each label in rising order, with or
        without the background first. `spacing_mm` is in the axes' order, for all cases or for each; by default it is
        the constructor's, or else a MetaTensor's. `cases` are their names. `roi` goes with the setting `roi=True`.
        """
        if (roi is not None) != bool(self._loaded.task.spec.roi):
            raise UsageError("The setting `roi=True` and the argument `roi` go together; give both or neither.")
        given = {_REFERENCE: reference, PREDICTION: prediction} | ({} if roi is None else {_ROI: roi})
        images = {role: batches.images(batch, role) for role, batch in given.items()}
        size = len(images[_REFERENCE])
        if any(len(of_role) != size for of_role in images.values()):
            sizes = " and ".join(f"{len(of_role)} in {role}" for role, of_role in images.items())
            raise UsageError(f"The numbers of cases differ: {sizes}.")
        names = [None] * size if cases is None else batches.names(cases, size)
        spacing_mm = self._spacing_mm if spacing_mm is None else spacing_mm

        added: dict[str, _Measured] = {}
        for n, name in enumerate(names):
            sides = {role: of_role[n] for role, of_role in images.items()}
            ndim = len(sides[_REFERENCE].shape)
            of_case = None if spacing_mm is None else batches.spacings(spacing_mm, size, ndim)[n]
            measured = self._measure(name or f"{n} of the batch", sides, of_case, is_named=name is not None)
            name = name or uuid.uuid4().hex  # so that `merge` knows a case that it has met
            earlier = added.get(name) or self._cases.get(name) or measured
            if earlier.differs_from(measured):
                raise UsageError(
                    f"Case {name} was already scored, on other images. Call `reset` between epochs, and give each "
                    "slice or patch a name of its own."
                )
            added[name] = measured
        self._add(added)

    def merge(self, *others: "SegmentationMetrics") -> Self:
        """Adds the cases of objects with the same settings, such as other processes'. Each case counts once.

        If a name has two predictions that score differently, the first is kept, and the result has a notice of it.
        """
        added: dict[str, _Measured] = {}
        for other in others:
            if not isinstance(other, SegmentationMetrics):
                raise UsageError(f"merge takes SegmentationMetrics, got {type(other).__name__}; unpack a list with *.")
            if (other._settings, other._mode) != (self._settings, self._mode):
                raise UsageError("Only objects with the same labels, metrics and settings can be merged.")
            for name, measured in other._cases.items():
                # Two devices may differ in a few voxels of one prediction, so the references alone must agree.
                earlier = added.setdefault(name, self._cases.get(name, measured))
                if earlier.record["digest"] != measured.record["digest"]:
                    raise UsageError(f"Two cases with different references are called {name}; give each its own name.")
                if measured.had_rival or earlier.differs_from(measured):
                    added[name] = earlier._replace(had_rival=True)
        self._add(added)
        return self

    def compute(self) -> Result:
        """The result of all cases since the last `reset`. Each notice is logged the first time."""
        if not self._cases:
            raise UsageError("There are no cases to score. Call `update` first.")
        cases = {case if found.is_named else f"{n:06}": found for n, (case, found) in enumerate(self._cases.items())}
        loaded = self._task_on({name: cases[name].grid for name in sorted(cases)})
        if repeated := [name for name, measured in cases.items() if measured.had_rival]:
            cause = "merged cases have one name and different scores; the first was kept, and the others were dropped"
            fix = "A sampler's padding may differ by a few voxels. Any other prediction needs a name of its own."
            loaded = replace(loaded, notices=[*loaded.notices, Finding.general(cause, excerpt(repeated), fix)])
        records = {name: measured.record for name, measured in cases.items()}
        with _as_usage_error(), open_runner(1) as runner:
            scored = score(loaded, Context(runner), Assignment(dict.fromkeys(cases, ())), records)
            uncertainty = Uncertainty(scored)
            task = with_published(uncertainty, spread=None, per_case=None)
            task = replace(task, records={**task.records, **uncertainty.stored_draws()})
            require_distinct_keys([task])
        notices = [*loaded.notices, *scored.gathered.notices, *scored.gathered.private_notices]
        announce([notice for notice in notices if notice not in self._announced], hide_cases=False)
        self._announced.update(notices)
        return Result.of([task], [])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_loaded"}

    @cached_property
    def _loaded(self) -> LoadedTask:
        """The task without any case. Its folder is needed no longer than this."""
        with _as_usage_error(), TemporaryDirectory() as scratch:
            home = Path(scratch)
            mode = {"mode": self._mode} if self._mode else {}
            write_json(home / TASK_FILE, {"task": {"id": _KIND, "kind": _KIND, **mode}})  # JSON is YAML
            write_json(home / SPEC_FILE, self._settings)
            # As options, they may leave out a metric that a bundle's rules need.
            chosen = {name: self._settings[name] for name in _OF_RULES if name in self._settings}
            return replace(load_task(TaskFolder(home, home, allow_empty=True, overrides=chosen)), notices=[])

    def _task_on(self, grids: dict[str, Grid]) -> LoadedTask:
        with _as_usage_error():
            task = on_grids(replace(self._loaded.task, references={case: {} for case in grids}, notices=[]), grids)
        return replace(self._loaded, task=task, notices=task.notices)

    def _measure(self, name: str, sides: dict[str, Image], spacing_mm: Array | None, is_named: bool) -> _Measured:
        task = self._loaded.task
        with _refusing(f"Case {name}"):
            grid = batches.grid_of(sides, spacing_mm, trust_reference=task.spec.geometry == "trust_reference")
            self._check_grid(name, grid, sides)
        held = {}
        for role, image in sides.items():
            with _refusing(f"The {role} of case {name}"):
                held[role] = self._runs(role, image, sides[_REFERENCE])
        if len(sides[PREDICTION].channels) == 1 and _is_nested(held[_REFERENCE]):
            cause = "one of the reference's channels lies within the others, so a label map's labels cannot be those"
            raise UsageError(str(Finding(f"Case {name}", cause, fix=NESTED)))
        case = _HeldCase(task.inputs, {}, Expected(name, grid=ReferenceGrid(grid)), held=held)
        return _Measured(grid, measure(Job(measure, name, (), (case, self._loaded.method), ""), Runtime()), is_named)

    def _check_grid(self, name: str, grid: Grid, sides: dict[str, Image]) -> None:
        mode = self._loaded.task.folder.info.mode
        if mode and int(mode[0]) not in (grid.ndim, len(spanned_axes(grid.shape[: grid.ndim]))):
            raise BadFileError(f"it is {grid.ndim}D, but the mode is {mode}")
        has_lost_spacing = not grid.has_spacing and any(side.lost_its_affine for side in sides.values())
        if has_lost_spacing and any(notice.subject == name for notice in self._task_on({name: grid}).notices):
            cause = "the MetaTensor was sliced, permuted, resized or stacked, so its affine no longer tells the spacing"
            raise BadFileError(cause, fix="Give spacing_mm.")

    def _runs(self, role: str, image: Image, reference: Image) -> Runs:
        task = self._loaded.task
        reader = task.inputs[role].reader
        assert isinstance(reader, LabelRuns)
        runs = Channels(
            image.array(), reader, task.spec, self._channels, role == _REFERENCE, len(reference.channels)
        ).runs()
        if role == _ROI and not runs.values.any():
            raise BadFileError("it is empty", fix="Mark the voxels to score with 1.")
        of_task = task.inputs[PREDICTION].reader
        if isinstance(runs, Overlapping) and isinstance(of_task, Segmentation) and not of_task.may_overlap:
            raise BadFileError("the challenge's metrics need one label for each voxel, which its channels do not tell")
        return runs

    def _add(self, added: dict[str, _Measured]) -> None:
        """All or none. The cases so far agree with each other, so one stands for them."""
        compared = dict(islice(self._cases.items(), 1)) | added
        if len({measured.is_named for measured in compared.values()}) > 1:
            raise UsageError("Some cases have names and others do not. Pass `cases` with every batch, or with none.")
        has_spacing = {measured.grid.has_spacing: measured.grid for measured in compared.values()}
        if len(has_spacing) > 1:
            self._task_on({"one of the batch": has_spacing[False], "another": has_spacing[True]})
        self._cases |= added


def _is_nested(runs: Runs) -> bool:
    """Whether some label has no voxel to itself."""
    mixtures = runs.mixtures if isinstance(runs, Overlapping) else ()
    return any(isinstance(key, int) and {key} not in mixtures for mixture in mixtures for key in mixture)


@contextmanager
def _refusing(subject: str) -> Iterator[None]:
    try:
        yield
    except BadFileError as error:
        raise UsageError(str(error.about(subject))) from None


@contextmanager
def _as_usage_error() -> Iterator[None]:
    """The settings are the caller's arguments here."""
    try:
        yield
    except ChallengeError as error:
        raise UsageError(str(error).replace(f"{SPEC_FILE} of task {_KIND}", "The choice of settings")) from None
