"""What the report's viewer draws of a case."""

from collections.abc import Sequence

from scanjudge.contract.task import Case, Scoring
from scanjudge.contract.views import Difference, Viewer
from scanjudge.kinds.synthesis.metrics import image_pair
from scanjudge.kinds.synthesis.spec import SynthesisSpec


def _views(case: Case, scoring: Scoring[SynthesisSpec, None], parts: Sequence[str]) -> list[Difference]:
    pair = image_pair(case, scoring.task.spec)
    return [Difference(pair.reference, pair.prediction, pair.roi if "roi" in case else None)]


VIEWER = Viewer(_views)
