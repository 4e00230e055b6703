"""The synthesis kind's record."""

from scanjudge.contract.definition import Definition
from scanjudge.contract.inputs import PREDICTION, Input, Inputs
from scanjudge.contract.kind import Kind
from scanjudge.contract.offers import Audit, Recognition, Starter, StarterLines, quoted
from scanjudge.contract.places.per_case import PerCase
from scanjudge.contract.readers.images import Mask, Volume
from scanjudge.contract.task import Gathered, Scoring, Task
from scanjudge.kinds.synthesis.metrics import METRICS, image_pair
from scanjudge.kinds.synthesis.ranges import require_publishable, unfit_range
from scanjudge.kinds.synthesis.report import REPORT
from scanjudge.kinds.synthesis.spec import SynthesisSpec
from scanjudge.results.cases import WHOLE


def inputs(spec: SynthesisSpec) -> Inputs:
    image = Input(Volume(geometry=spec.geometry))
    roi = Input(Mask(geometry=spec.geometry, is_region_of_interest=True), PerCase("roi/{case}"))
    return {"reference": image, **({"roi": roi} if spec.roi else {}), PREDICTION: image}


def load(definition: Definition) -> Task[SynthesisSpec, None]:
    spec = definition.spec(SynthesisSpec)
    if spec.roi is None:
        spec = spec.model_copy(update={"roi": definition.folder.has_rois})
    return definition.task(spec, inputs(spec), None)


def gather(scoring: Scoring[SynthesisSpec, None], gathered: Gathered) -> None:
    gathered.private_notices += unfit_range(scoring)


def starter_lines(task: Task[SynthesisSpec, None]) -> StarterLines:
    return StarterLines(
        [
            "# PSNR and SSIM clip to this range. Without it, each case has its reference's lowest and highest value.",
            "# value_range: [-1024, 3000]  # as usual for Hounsfield units",
            f"roi: {quoted(task.folder.has_rois)}  # whether each case is scored within its mask roi/<case>",
        ]
    )


KIND = Kind(
    name="synthesis",
    title="Synthesis",
    spec=SynthesisSpec,
    load=load,
    subjects=lambda case, spec: [(WHOLE, image_pair(case, spec))],
    metrics=METRICS,
    gather=gather,
    offers=[
        Recognition(fits=lambda folder: folder.has_rois),
        Starter(starter_lines),
        Audit(of_stand_in=unfit_range, require_publishable=require_publishable),
        REPORT,
    ],
)
