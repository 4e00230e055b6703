"""The synthesis kind: its settings, the work on one case, and its record."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field

from scanjudge.core.errors import BadFileError, Finding, blame_ground_truth, blame_submission, excerpt
from scanjudge.core.schema import Lower, Number, OneOrMore
from scanjudge.core.types import Array
from scanjudge.ground_truth.task_files import CommonSpec
from scanjudge.io.images import open_image
from scanjudge.io.placement import ReferenceGrid, read_on_grid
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
_AIR_HU = -500


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("give [low, high], with low below high")
    return ends


class SynthesisSpec(CommonSpec):
    metrics: Annotated[list[Annotated[str, Lower]], Field(min_length=1), OneOrMore] = ["mae", "psnr", "ssim"]
    value_range: Annotated[tuple[Number, Number], AfterValidator(_rising)] | None = None  # None: each reference's own
    roi: bool | None = None  # None: if there is such a folder
    geometry: Annotated[Literal["strict", "trust_reference"], Lower] = "strict"


@dataclass(frozen=True)
class Comparer:
    grid: ReferenceGrid
    value_range: tuple[float, float] | None

    def _roi(self, case: Case) -> Array:
        if len(case.reference) == 1:
            return np.broadcast_to(True, self.grid.grid.shape)
        with blame_ground_truth(case.reference[1].name):
            values = read_on_grid(case.reference[1], self.grid, case.limits, "mask").values_ijk
            if not values.min() >= 0 < values.max():
                raise BadFileError("a region of interest is empty, or has negative or NaN values")
        return np.asarray(values > 0)

    def read(self, case: Case) -> tuple[ImagePair, tuple[float, float], list[str]]:
        """With the lowest and highest value of the reference in its region, and notices."""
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
        x, y, inside = (each[:, :, 0] if grid.shape[2] == 1 else each for each in (reference, prediction, roi))
        return ImagePair(case.name, x, y, inside, grid.spacing_mm[: x.ndim], value_range), (low, high), notices

    def __call__(self, case: Case) -> Comparison:
        pair, extremes, notices = self.read(case)
        digest = hashlib.sha256()
        for plane, inside in zip(pair.reference.T, pair.roi.T, strict=True):
            digest.update(plane.astype(np.float32).tobytes() + np.packbits(inside).tobytes())
        return Comparison([(WHOLE, pair)], digest.hexdigest()[:16], notices, {"extremes": extremes})


@dataclass(frozen=True, kw_only=True)
class SynthesisTask(CaseTask):
    rules: SynthesisRules
    spec: SynthesisSpec

    def comparer(self, case: str) -> Comparer:
        return Comparer(self.rules.reference_grid(case), self.spec.value_range)

    def memory_bytes(self, case: str) -> int:
        return self.rules.memory_bytes(case)

    def review_references(self, measured: Mapping[str, MeasuredCase]) -> list[Finding]:
        """In a range that is far too wide, or lies elsewhere, any prediction has an SSIM near 1."""
        if self.spec.value_range is None:
            return []
        low, high = self.spec.value_range
        spans = {case: np.ptp(np.clip(own.facts["extremes"], low, high)) for case, own in measured.items()}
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
                pair, _, _ = self.comparer(name).read(case)
                result.pictures["worst"].append(WorstCase.of(pair, self.rules.cases[name]))


def load(definition: Definition) -> SynthesisTask:
    folder, spec = definition.folder, definition.spec(SynthesisSpec)
    selection = definition.select(spec.metrics)
    folder.require_cases(len(folder.references))
    rois = folder.rois(spec.roi)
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
    with open_image(next(iter(task.folder.references.values()))) as image:
        has_air = any(image.scaled(piece).min() <= _AIR_HU for piece in image.pieces())
    return Starter(
        [
            "# PSNR and SSIM clip to this range. Without it, each case has its reference's lowest and highest value.",
            "value_range: [-1024, 3000]  # Hounsfield units" if has_air else "# value_range: [0, 1]",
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
    recognises=lambda folder: folder.has_rois,  # label maps were offered to segmentation first
    starter=starter,
    section=Path(__file__).with_name("section.html"),
)
