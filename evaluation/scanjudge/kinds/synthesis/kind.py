"""The synthesis kind's record. It refuses a unit or a range under which the scores would flatter or tie the entries."""

import math
from collections.abc import Iterable

import numpy as np

from scanjudge.contract.definition import Definition
from scanjudge.contract.kind import Kind
from scanjudge.contract.offers import Audit, Recognition, Starter, StarterLines, quoted
from scanjudge.contract.places import PerCase
from scanjudge.contract.readers.images import Mask, Volume
from scanjudge.contract.task import PREDICTION, Context, Input, Scoring, Task
from scanjudge.core.errors import ChallengeError, Finding, blame_ground_truth, excerpt
from scanjudge.core.limits import Limits
from scanjudge.ground_truth.task_files import SPEC_FILE
from scanjudge.io.images import open_image
from scanjudge.io.source import Source
from scanjudge.kinds.synthesis.metrics import METRICS, image_pair
from scanjudge.kinds.synthesis.report import VIEWER
from scanjudge.kinds.synthesis.spec import ROI_FOLDER, SynthesisSpec
from scanjudge.results.cases import WHOLE

_ERROR_POWERS = {"mae": 1, "mse": 2}  # the metrics that have the images' unit, and to which power
_LEAST_PUBLISHED = 0.00005  # anything less is 0 in metrics.json


def require_publishable(task: Task[SynthesisSpec, None], context: Context) -> None:
    """An error of a thousandth of the references' span must show in every key."""
    powers = {metric.key: _ERROR_POWERS[metric.name] for metric in task.metrics if metric.name in _ERROR_POWERS}
    if not powers:
        return
    key = max(powers, key=powers.__getitem__)
    needed = 1000 * _LEAST_PUBLISHED ** (1 / powers[key])
    span = _span(task.folder.references.values(), context.limits, needed / task.spec.scale)
    if span > 0 and span * task.spec.scale < needed:
        enough = f", of at least {10 ** math.ceil(math.log10(needed / span))}" if task.folder.reveal else ""
        raise ChallengeError(
            f"metrics.json keeps four decimals, so small errors would round to 0 in {key} of task {task.rules.id}. "
            f"The organiser must state `scale` in {SPEC_FILE}, a factor on the images' values{enough}."
        )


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


def unfit_range(scoring: Scoring[SynthesisSpec, None]) -> list[Finding]:
    """In a range that is far too wide, any prediction has an SSIM near 1."""
    task = scoring.task
    if task.spec.value_range is None or not any(metric.name in ("psnr", "ssim", "ms_ssim") for metric in task.metrics):
        return []
    low, high = task.spec.value_range
    spans = {name: np.ptp(np.clip(case.facts["extremes"], low, high)) for name, case in scoring.measured.items()}
    if 0 < max(spans.values(), default=0) < (high - low) / 100:
        raise ChallengeError(
            f"No reference of task {task.rules.id} fills a hundredth of value_range, so any image would get a high "
            "PSNR and SSIM. The organiser must give the range in the references' unit."
        )
    unfit = [case for case, span in spans.items() if span < (high - low) / 20]
    cause = "some references fill under a twentieth of value_range, which flatters PSNR and SSIM"
    return [Finding(excerpt(unfit), cause, fix="Give the range in the references' unit.")] if unfit else []


def load(definition: Definition) -> Task[SynthesisSpec, None]:
    spec = definition.spec(SynthesisSpec)
    if spec.roi is None:
        spec = spec.model_copy(update={"roi": definition.folder.has_rois or spec.roi_layout != ROI_FOLDER})
    image = Input(Volume(geometry=spec.geometry))
    roi = Input(Mask(geometry=spec.geometry, is_region_of_interest=True), PerCase(spec.roi_layout))
    return definition.task(spec, {"reference": image, **({"roi": roi} if spec.roi else {}), PREDICTION: image}, None)


def starter_lines(task: Task[SynthesisSpec, None]) -> StarterLines:
    lines = [
        "# PSNR and SSIM clip to this range. Without it, each case has its reference's lowest and highest value.",
        "# value_range: [-1024, 3000]  # as usual for Hounsfield units",
        f"roi: {quoted(task.folder.has_rois)}  # whether each case is scored within its mask roi/<case>",
        "# roi_layout: '{case}/mask'  # if the masks lie elsewhere",
    ]
    return StarterLines(lines)


KIND = Kind(
    name="synthesis",
    title="Synthesis",
    spec=SynthesisSpec,
    load=load,
    subjects=lambda case, spec: [(WHOLE, image_pair(case, spec))],
    metrics=METRICS,
    gather=lambda scoring, gathered: gathered.private_notices.extend(unfit_range(scoring)),
    offers=[
        Recognition(fits=lambda folder: folder.has_rois),
        Starter(starter_lines),
        Audit(of_stand_in=unfit_range, require_publishable=require_publishable),
        VIEWER,
    ],
)
