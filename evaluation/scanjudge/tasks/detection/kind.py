"""The detection kind: its settings, the work on one case, and its record."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from scanjudge.core.errors import BadFileError, blame_ground_truth
from scanjudge.core.schema import Lower, Number, OneOrMore
from scanjudge.ground_truth.task_files import CommonSpec
from scanjudge.io import simpleitk
from scanjudge.io.grid import LPS_TO_RAS
from scanjudge.io.images import open_image
from scanjudge.io.placement import Geometry, read_on_grid
from scanjudge.io.source import Source
from scanjudge.metrics.curves import thinned
from scanjudge.metrics.detection import Detections, DetectionSet
from scanjudge.results.cases import WHOLE, CaseTable
from scanjudge.results.keys import Key
from scanjudge.results.model import TaskResult
from scanjudge.tasks.base import Accepted, Context
from scanjudge.tasks.detection.metrics import (
    METRICS,
    DetectionCase,
    SensitivitySettings,
    part_of_rate,
    resample,
    scores_of,
    terms_of,
)
from scanjudge.tasks.detection.rules import DetectionRules, MapReader
from scanjudge.tasks.kind import Definition, Kind, Starter
from scanjudge.tasks.per_case import Case, CaseTask, Comparison, MeasuredCase
from scanjudge.tasks.rules import read_grids


class DetectionSpec(CommonSpec):
    metrics: Annotated[list[Annotated[str, Lower]], Field(min_length=1), OneOrMore] = ["ap", "auroc", "score"]
    min_iou: Annotated[Number, Field(gt=0, le=1)] = 0.1
    connectivity: Annotated[Literal[6, 18, 26], BeforeValidator(lambda n: int(n) if str(n).isdigit() else n)] = 26
    geometry: Annotated[Geometry, Lower] = "strict"


@dataclass(frozen=True)
class Comparer:
    reader: MapReader
    min_iou: float

    def __call__(self, case: Case) -> Comparison:
        from scanjudge.metrics.candidates import find_lesions, match

        with blame_ground_truth(case.reference[0].name):
            labels = read_on_grid(case.reference[0], self.reader.grid, case.limits, "mask").values_ijk
            if labels.min() < 0 or (labels.dtype.kind == "f" and not np.array_equal(labels, labels.round())):
                raise BadFileError("a mask of lesions should hold 0 and positive whole numbers")
        reference = labels != 0
        lesions = find_lesions(reference.T, self.reader.connectivity)
        if case.prediction:
            prediction, candidates, notices = self.reader.read(case.prediction[0], case.limits)
            detections = match(lesions, candidates, self.min_iou)
        else:
            prediction, notices, number = np.zeros(reference.shape, np.float32), (), lesions.sizes().size
            detections = Detections.worst(number) if case.failed else Detections(number, (), (), 0.0)
        reference, prediction = (np.broadcast_to(each, each.shape) for each in (reference, prediction))  # read-only
        subject = DetectionCase(case.name, reference, prediction, self.reader.grid.grid.spacing_mm, detections)
        digest = hashlib.sha256(np.stack([lesions.starts, lesions.ends]).tobytes()).hexdigest()[:16]
        facts = {"detections": detections.term()}
        return Comparison([(WHOLE, subject)], digest, [notice.cause for notice in notices], facts)


@dataclass(frozen=True, kw_only=True)
class DetectionTask(CaseTask):
    rules: DetectionRules
    spec: DetectionSpec

    def comparer(self, case: str) -> Comparer:
        return Comparer(self.rules.reader(case), self.spec.min_iou)

    def memory_bytes(self, case: str) -> int:
        return (3 << 27) + 20 * math.prod(self.rules.cases[case].shape)

    def _rate_keys(self) -> list[Key]:
        return [
            metric.score_key.of_part(part_of_rate(rate))
            for metric in self.metrics
            if isinstance(settings := self.selection.settings_of(metric, WHOLE), SensitivitySettings)
            for rate in settings.false_positives_per_case
        ]

    def score_keys(self) -> list[Key]:
        return [*super().score_keys(), *self._rate_keys()]

    def _rate_scores(self, table: CaseTable, cases: Sequence[str]) -> dict[str, float]:
        everyone = np.ones((1, len(cases)))
        scores = {
            key.name: float(scores_of(key.metric, key.part, terms_of(table, key.metric, cases))(everyone)[0])
            for key in self._rate_keys()
        }
        return {name: score for name, score in scores.items() if not math.isnan(score)}

    def finish(
        self, result: TaskResult, measured: Mapping[str, MeasuredCase], accepted: Accepted, context: Context
    ) -> None:
        of_subset = result.score_subset
        assert of_subset
        result.scores |= self._rate_scores(result.cases, list(measured))
        result.score_subset = lambda cases: {**of_subset(cases), **self._rate_scores(result.cases, cases)}
        found = {case: Detections(*own.facts["detections"]) for case, own in measured.items()}
        for case, own in found.items():
            false_positives = len(own.false_positives) * own.repeats
            counts = {"lesions": own.lesions, "found": len(own.hits), "false_positives": false_positives}
            of_case = result.cases.values[case]
            of_case[WHOLE] = counts | {"confidence": own.confidence} | of_case[WHOLE]
        if context.report and any(own.lesions for own in found.values()):
            scored, everyone = DetectionSet(list(found.values())), np.ones((1, len(found)))
            (rates,), (recall,) = scored.froc(everyone)
            precision = scored.lesion_curve(everyone).precision()[0]
            # Both are drawn as the steps that the scores use.
            result.pictures["froc"] = thinned(rates.repeat(2)[1:], recall.repeat(2)[:-1])
            result.pictures["precision_recall"] = thinned(recall.repeat(2)[:-1], precision.repeat(2)[1:])

    def write_perfect_submission(self, target: Path) -> None:
        """A mask may hold grades, which are no confidences."""
        target.mkdir(parents=True, exist_ok=True)
        for case, file in self.folder.references.items():
            grid, mask = self.rules.cases[case], read_on_grid(file, self.rules.reference_grid(case)).values_ijk != 0
            with simpleitk.library() as sitk:
                image = sitk.GetImageFromArray(mask.T.astype(np.uint8))
                image.SetSpacing(grid.spacing_mm)
                image.SetOrigin(LPS_TO_RAS @ grid.origin_mm)
                image.SetDirection((LPS_TO_RAS @ np.transpose(grid.directions)).ravel())
                sitk.WriteImage(image, target / f"{case}.mha", useCompression=True)


def _has_lesion(file: Source) -> bool:
    with blame_ground_truth(file.name), open_image(file) as image:
        return any(piece.any() for piece in image.pieces())


def load(definition: Definition) -> DetectionTask:
    folder, spec = definition.folder, definition.spec(DetectionSpec)
    if folder.initialising and all(map(_has_lesion, folder.references.values())):
        spec = definition.spec(DetectionSpec, metrics=["ap"])  # AUROC needs a healthy case
    selection = definition.select(spec.metrics)
    folder.require_cases(len(folder.references))
    grids, notices = read_grids(folder.references, folder.limits)
    rules = DetectionRules(**folder.common_rules(spec), **grids, geometry=spec.geometry, connectivity=spec.connectivity)
    return DetectionTask(
        folder=folder,
        rules=rules,
        spec=spec,
        metrics=selection.metrics,
        notices=notices,
        selection=selection,
        references={case: (file,) for case, file in folder.references.items()},
    )


_STARTER = Starter(
    [
        "min_iou: 0.1  # the overlap from which a candidate can match a lesion",
        "connectivity: 26  # neighbouring voxels share a face (6), also an edge (18) or also a corner (26)",
    ]
)
KIND = Kind(
    name="detection",
    title="Detection",
    load=load,
    rules=DetectionRules,
    spec=DetectionSpec,
    metrics=METRICS,
    part_title="false positives per case",
    has_worst_values=True,
    scores_label_maps=True,
    starter=lambda task: _STARTER,
    resample=resample,
    section=Path(__file__).with_name("section.html"),
)
