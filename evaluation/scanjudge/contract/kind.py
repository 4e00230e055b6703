"""A kind of task is one record: its inputs, what its metrics are given, and those metrics."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_args

from scanjudge.contract.definition import Definition
from scanjudge.contract.evidence import Evidence
from scanjudge.contract.metric import Metric
from scanjudge.contract.offers import Offer
from scanjudge.contract.places import PerCase
from scanjudge.contract.rules import Content
from scanjudge.contract.task import PREDICTION, AnyScoring, AnyTask, Case, Gathered, Input, Inputs
from scanjudge.core.types import Record
from scanjudge.ground_truth.task_files import CommonSpec
from scanjudge.results.cases import WHOLE
from scanjudge.results.entries import Entry

Wanted = TypeVar("Wanted", bound=Offer)
Subjects = Iterable[tuple[str, object]]  # each part's name, or `WHOLE`, with what the metrics are given


class WholeCase:
    """What a kind's metrics are given by default: `case[role]`, and nothing that they could change."""

    def __init__(self, case: Case) -> None:
        self._case = case

    def __getitem__(self, role: str) -> Any:
        return self._case[role]

    def __contains__(self, role: str) -> bool:
        return role in self._case

    @property
    def name(self) -> str:
        return self._case.name

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        return self._case.spacing_mm

    @property
    def failed(self) -> bool:
        """Whether the prediction is an empty stand-in for one that is missing or unreadable."""
        return self._case.failed


@dataclass(frozen=True)
class Sharing:
    """For a kind whose metrics reduce arrays that they share, which its `gather` puts into the evidence."""

    restore: Callable[[Entry, str], Evidence]  # that evidence again, from a stored result and the task's id
    # With `keep`, no metric measures a single case: it gives what `gather` needs of each, as that case's facts.
    keep: Callable[[Case, Any], Record] | None = None


@dataclass(frozen=True, kw_only=True)
class Kind:
    """It has `inputs` or, if they depend on the ground truth, a `load` that hands them to `Definition.task`."""

    name: str  # as `kind` has it in task.yaml
    metrics: Sequence[Metric]
    title: str = ""
    spec: type[CommonSpec] = CommonSpec
    inputs: Inputs | Callable[[Any], Inputs] | None = None  # or a function of the settings
    load: Callable[[Definition], AnyTask] | None = None
    subjects: Callable[[Case, Any], Subjects] = lambda case, spec: [(WHOLE, WholeCase(case))]
    gather: Callable[[AnyScoring, Gathered], None] = lambda scoring, gathered: None
    sharing: Sharing | None = None
    offers: Sequence[Offer] = ()
    metric_sets: Mapping[str, Sequence[Metric]] = field(default_factory=dict)  # if one name in `metrics` means several

    def __post_init__(self) -> None:
        if (self.inputs is None) == (self.load is None):
            raise ValueError(f"the kind {self.name} needs either `inputs` or `load`")
        if not all(isinstance(metric, Metric) for metric in self.metrics):
            raise TypeError(f"each metric of the kind {self.name} needs the decorator @metric")

    @property
    def has_worst_values(self) -> bool:
        """Whether its settings allow `on_missing: worst`."""
        return "worst" in get_args(self.spec.model_fields["on_missing"].annotation)

    def task(self, definition: Definition) -> AnyTask:
        if self.load:
            return self.load(definition)
        assert self.inputs is not None
        spec = definition.spec(self.spec)
        return definition.task(spec, self.inputs(spec) if callable(self.inputs) else self.inputs, None)

    def offer(self, wanted: type[Wanted]) -> Wanted:
        return next((offer for offer in self.offers if isinstance(offer, wanted)), None) or wanted()


@dataclass(frozen=True)
class FilePair:
    """What the kind's `read` made of the two files. A failed case's `prediction` is the kind's `empty`."""

    case: str
    reference: Any
    prediction: Any


def _pair(case: Case, spec: CommonSpec) -> Subjects:
    return [(WHOLE, FilePair(case.name, case["reference"], case[PREDICTION]))]


def file_kind(
    name: str,
    *,
    suffix: str,
    read: Callable[[bytes], object],
    metrics: Sequence[Metric],
    empty: object = None,
    **further: Any,
) -> Kind:
    """A kind with one file on either side. `read` turns its bytes into what the metrics get, or raises `ValueError`.

    That must be a named function at the top of its module. `empty` is the prediction that stands in for a failed case.
    `further` are further fields of `Kind`.
    """
    if not suffix.startswith("."):
        raise ValueError(f"the suffix {suffix!r} must start with a dot")
    files = Input(Content(parse=read, nothing=empty), PerCase("{case}" + suffix))
    return Kind(name=name, inputs={"reference": files, PREDICTION: files}, subjects=_pair, metrics=metrics, **further)
