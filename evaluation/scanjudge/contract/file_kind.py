"""A small kind of task from one function: each case is one file on either side, such as landmarks in JSON."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from scanjudge.contract.inputs import PREDICTION, Case, Input
from scanjudge.contract.kind import Kind, Subjects
from scanjudge.contract.metric import Metric
from scanjudge.contract.places.per_case import PerCase
from scanjudge.contract.readers.content import Content
from scanjudge.ground_truth.task_files import CommonSpec
from scanjudge.results.cases import WHOLE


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
    """`read` turns a file's bytes into what the metrics get, or raises `ValueError` to refuse the file.

    It must be a named function at the top of its module. `empty` is the prediction that stands in for a failed case.
    `further` are further fields of `Kind`.
    """
    files = Input(Content(parse=read, nothing=empty), PerCase("{case}" + suffix))
    return Kind(name=name, inputs={"reference": files, PREDICTION: files}, subjects=_pair, metrics=metrics, **further)
