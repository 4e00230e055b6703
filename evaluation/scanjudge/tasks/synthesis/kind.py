"""The synthesis kind: its settings, the work on one case, and its record."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field

from scanjudge.core.errors import BadFileError, ChallengeError, Finding, blame_ground_truth, blame_submission, excerpt
from scanjudge.core.limits import Limits
from scanjudge.core.schema import Lower, Number, OneOrMore
from scanjudge.core.types import Array
from scanjudge.execution.runner import Runner
from scanjudge.ground_truth.task_files import SPEC_FILE, CommonSpec
from scanjudge.io.images import open_image
from scanjudge.io.placement import ReferenceGrid, read_on_grid
from scanjudge.io.source import Source
from scanjudge.results.cases import WHOLE
from scanjudge.results.model import TaskResult
from scanjudge.tasks.base import Accepted, Context
from scanjudge.tasks.kind import Definition, Kind, Starter, quoted
from scanjudge.tasks.per_case import Case, CaseTask, Comparison, MeasuredCase
from scanjudge.tasks.rules import read_grids
from scanjudge.tasks.synthesis.metrics import METRICS, ImagePair
from scanjudge.tasks.synthesis.rules import SynthesisRules, read_intensities
from scanjudge.tasks.synthesis.views import WorstCase

_SHOWN = 3
_ERROR_POWERS = {"mae": 1, "mse": 2}  # the metrics that have the images' unit, and to which power
_LEAST_PUBLISHED = 0.00005  # anything less is 0 in metrics.json


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("give [low, high], with low below high")
    return ends


class SynthesisSpec(CommonSpec):
    metrics: Annotated[list[Annotated[str, Lower]], Field(min_length=1), OneOrMore] = ["mae", "psnr", "ssim"]
    value_range: Annotated[tuple[Number, Number], AfterValidator(_rising)] | None = None  # None: each reference's own
    scale: Annotated[Number, Field(ge=1e-20, le=1e20)] = 1.0
    roi: bool | None = None  # None: if there is such a folder
    geometry: Annotated[Literal["strict", "trust_reference"], Lower] = "strict"


@dataclass(frozen=True)
class Comparer:
    grid: ReferenceGrid
    value_range: tuple[float, float] | None
    scale: float
    caps_errors: bool

    def _roi(self, case: Case) -> Array:
        if len(case.reference) == 1:
            return np.broadcast_to(True, self.grid.grid.shape)
        with blame_ground_truth(case.reference[1].name):
            values = read_on_grid(case.reference[1], self.grid, case.limits, "mask").values_ijk
            if not values.min() >= 0 < values.max():
                raise BadFileError("a region of interest is empty, or has negative or NaN values")
        return np.asarray(values > 0)

    def read(self, case: Case) -> tuple[ImagePair, tuple[float, float], list[str]]:
        """As the files have it, with the lowest and highest value of the reference in its region, and notices."""
        roi, grid = self._roi(case), self.grid.grid
        with blame_ground_truth(case.reference[0].name):
            reference = read_intensities(case.reference[0], self.grid, case.limits).values_ijk
            low = float(reference.min(where=roi, initial=reference.max()))
            high = float(reference.max(where=roi, initial=reference.min()))
            value_range = self.value_range or (low, high)
            if value_range[0] == value_range[1]:
                raise BadFileError("a constant reference has no range", fix="Set value_range.")
        prediction, notices = np.broadcast_to(value_range[0], grid.shape), []
        if case.prediction:
            with blame_submission(case.prediction[0].name):
                prediction, findings = read_intensities(case.prediction[0], self.grid, case.limits)
            notices = [finding.cause for finding in findings]
            if high - low > 100 and -1.5 < prediction.min() < prediction.max() < 1.5:
                notices.append("values lie near 0 to 1 or -1 to 1, so the image seems to be normalised still")
        return ImagePair(case.name, reference, prediction, roi, grid.spacing_mm, value_range), (low, high), notices

    def as_scored(self, pair: ImagePair) -> ImagePair:
        """Scaled, read-only, and without an axis of length 1."""
        arrays, spacing_mm = [pair.reference, pair.prediction, pair.roi], list(pair.spacing_mm)
        if self.scale != 1:
            arrays[:2] = (np.multiply(image, self.scale, dtype=np.float64) for image in arrays[:2])
        if flat_axes := [axis for axis, length in enumerate(pair.roi.shape) if length == 1]:
            arrays = [array.squeeze(flat_axes[-1]) for array in arrays]
            del spacing_mm[flat_axes[-1]]
        reference, prediction, roi = (np.broadcast_to(array, array.shape) for array in arrays)  # read-only views
        low, high = (end * self.scale for end in pair.value_range)
        largest_error = high - low if self.caps_errors else math.inf
        return ImagePair(pair.case, reference, prediction, roi, tuple(spacing_mm), (low, high), largest_error)

    def __call__(self, case: Case) -> Comparison:
        pair, extremes, notices = self.read(case)
        return Comparison([(WHOLE, self.as_scored(pair))], _digest(pair), notices, {"extremes": extremes})


def _digest(pair: ImagePair) -> str:
    reference, roi = (each[:, :, 0] if each.shape[2] == 1 else each for each in (pair.reference, pair.roi))
    digest = hashlib.sha256()
    for plane, inside in zip(reference.T, roi.T, strict=True):
        digest.update(plane.astype(np.float32).tobytes() + np.packbits(inside).tobytes())
    return digest.hexdigest()[:16]


def _span(references: Iterable[Source], limits: Limits, enough: float) -> float:
    """From the lowest value of all references to the highest. Reading stops once that is `enough`."""
    low, high = math.inf, -math.inf
    for file in references:
        with blame_ground_truth(file.name), open_image(file, limits) as image:
            for values in map(image.scaled, image.pieces()):
                low, high = min(low, float(values.min())), max(high, float(values.max()))
                if high - low >= enough:
                    return high - low
    return high - low


@dataclass(frozen=True, kw_only=True)
class SynthesisTask(CaseTask):
    rules: SynthesisRules
    spec: SynthesisSpec

    def comparer(self, case: str) -> Comparer:
        return Comparer(
            self.rules.reference_grid(case), self.spec.value_range, self.spec.scale, self.spec.on_missing == "worst"
        )

    def memory_bytes(self, case: str) -> int:
        return self.rules.memory_bytes(case) * (1 if self.spec.scale == 1 else 2)

    def require_publishable(self, runner: Runner, context: Context) -> None:
        """An error of a thousandth of the references' span must show in every key."""
        powers = {metric.key: _ERROR_POWERS[metric.name] for metric in self.metrics if metric.name in _ERROR_POWERS}
        if not powers:
            return
        key = max(powers, key=powers.__getitem__)
        needed = 1000 * _LEAST_PUBLISHED ** (1 / powers[key])
        span = _span(self.folder.references.values(), context.limits, needed / self.spec.scale)
        if span > 0 and span * self.spec.scale < needed:
            enough = f", of at least {10 ** math.ceil(math.log10(needed / span))}" if self.folder.reveal else ""
            raise ChallengeError(
                f"metrics.json keeps four decimals, so small errors would round to 0 in {key} of task {self.rules.id}. "
                f"The organiser must state `scale` in {SPEC_FILE}, a factor on the images' values{enough}."
            )

    def review_references(self, measured: Mapping[str, MeasuredCase]) -> list[Finding]:
        """In a range that is far too wide, any prediction has an SSIM near 1."""
        if self.spec.value_range is None or not any(metric.name in ("psnr", "ssim") for metric in self.metrics):
            return []
        low, high = self.spec.value_range
        spans = {case: np.ptp(np.clip(each.facts["extremes"], low, high)) for case, each in measured.items()}
        if 0 < max(spans.values(), default=0) < (high - low) / 100:
            raise ChallengeError(
                f"No reference of task {self.rules.id} fills a hundredth of value_range, so any image would get a high "
                "PSNR and SSIM. The organiser must give the range in the references' unit."
            )
        unfit = [case for case, span in spans.items() if span < (high - low) / 20]
        cause = "some references fill under a twentieth of value_range, which flatters PSNR and SSIM"
        return [Finding(excerpt(unfit), cause, fix="Give the range in the references' unit.")] if unfit else []

    def finish(
        self, result: TaskResult, measured: Mapping[str, MeasuredCase], accepted: Accepted, context: Context
    ) -> None:
        result.private_notices += self.review_references(measured)
        if context.report:
            key, cases = self.metrics[0].score_key, list(accepted.files)
            merits = [key.sign * (value or 0) for value in result.cases.column(key, cases)]
            result.pictures["worst"] = []
            for _, name in sorted(zip(merits, cases, strict=True))[:_SHOWN]:
                case = Case(name, self.references[name], accepted.files[name], context.limits)
                comparer = self.comparer(name)
                pair = comparer.as_scored(comparer.read(case)[0])
                result.pictures["worst"].append(WorstCase.of(pair, self.rules.cases[name]))


def load(definition: Definition) -> SynthesisTask:
    folder, spec = definition.folder, definition.spec(SynthesisSpec)
    selection = definition.select(spec.metrics)
    folder.require_cases(len(folder.references))
    rois = folder.rois(spec.roi)
    spec = spec.model_copy(update={"roi": bool(rois)}) if folder.references else spec  # results store the rule in force
    grids, notices = read_grids(folder.references, folder.limits)
    return SynthesisTask(
        folder=folder,
        rules=SynthesisRules(**folder.common_rules(spec), **grids, geometry=spec.geometry),
        spec=spec,
        metrics=selection.metrics,
        notices=notices,
        selection=selection,
        references={case: (file, rois[case]) if rois else (file,) for case, file in folder.references.items()},
    )


def starter(task: SynthesisTask) -> Starter:
    return Starter(
        [
            "# PSNR and SSIM clip to this range. Without it, each case has its reference's lowest and highest value.",
            "# value_range: [-1024, 3000]  # as usual for Hounsfield units",
            f"roi: {quoted(task.folder.has_rois)}  # whether each case is scored within its mask roi/<case>",
        ]
    )


KIND = Kind(
    name="synthesis",
    title="Synthesis",
    load=load,
    rules=SynthesisRules,
    spec=SynthesisSpec,
    metrics=METRICS,
    has_worst_values=True,
    recognises=lambda folder: folder.has_rois,
    starter=starter,
    section=Path(__file__).with_name("section.html"),
)
