"""A small kind of task from one function: each case is one file on either side, such as landmarks in JSON."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from scanjudge.core.errors import (
    BadFileError,
    blame_ground_truth,
    blame_plugin,
    blame_submission,
    count,
)
from scanjudge.core.limits import Limits
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.ground_truth.dataset import DATASET_FILE
from scanjudge.ground_truth.groups import GROUPS_FILE
from scanjudge.ground_truth.task_files import MANIFEST_FILE, CommonSpec, MetricNames
from scanjudge.io.folders import children
from scanjudge.io.source import Source
from scanjudge.results.cases import WHOLE
from scanjudge.tasks.kind import Definition, Kind
from scanjudge.tasks.metric import Metric
from scanjudge.tasks.per_case import Case, CaseTask, Comparison
from scanjudge.tasks.rules import CaseFileRules, Files

Read = Callable[[bytes], Any]


@dataclass(frozen=True)
class FilePair:
    """What the kind's `read` made of the two files. A failed case has no `prediction`."""

    case: str
    reference: Any
    prediction: Any | None


class FileRules(CaseFileRules):
    """One file per case. `check` can apply these without the kind's code, which a manifest never brings."""

    cases: Annotated[
        list[str], AfterValidator(lambda cases: sorted(cases))
    ]  # the ground truth's order may follow the answers
    suffix: str = ""
    max_bytes: int = 1 << 26

    def case_names(self) -> list[str]:
        return self.cases

    def stem(self, name: str) -> str:
        leaf = name.rpartition("/")[2]
        return leaf[: len(leaf) - len(self.suffix)] if leaf.lower().endswith(self.suffix) else ""

    def inspect(self, case: str, files: Files, limits: Limits) -> None:
        if not 0 < files[0].size <= self.max_bytes:
            raise BadFileError("file is empty or too large", f"{files[0].size} bytes, at most {self.max_bytes}")

    def verification(self, case: str, files: Files, limits: Limits) -> Job[Any]:
        return Job(_verify, case, files, self.max_bytes, str(self.max_bytes), limits=limits)

    def instructions(self) -> list[str]:
        return [f"One file for each of the {count(len(self.cases), 'case')}, named `<case>{self.suffix}`."]


def _verify(job: Job[int], _: Runtime) -> Record:
    with blame_submission(job.files[0].name):
        job.files[0].read_bytes(job.plan)
    return {}


@dataclass(frozen=True)
class _FileReader:
    read: Read
    max_bytes: int

    def __repr__(self) -> str:
        return f"{self.read.__module__}.{self.read.__qualname__}"

    def _content(self, case: str, data: bytes) -> Any:
        """A `ValueError` is the file's fault. Anything else that `read` raises is its own."""
        with blame_plugin(case, f"the plug-in's {self.read.__name__}()"):
            try:
                return self.read(data)
            except BadFileError as error:
                fault = error
            except ValueError as error:
                fault = BadFileError("file cannot be read", str(error), "See the challenge's instructions.")
        raise fault

    def __call__(self, case: Case) -> Comparison:
        prediction = None
        for file in case.prediction:
            with blame_submission(file.name):
                prediction = self._content(case.name, file.read_bytes(self.max_bytes))
        with blame_ground_truth(case.reference[0].name):
            data = case.reference[0].read_bytes(self.max_bytes)
            pair = FilePair(case.name, self._content(case.name, data), prediction)
        return Comparison([(WHOLE, pair)], hashlib.sha256(data).hexdigest())


class FileSpec(CommonSpec):
    metrics: MetricNames | None = None  # all of the kind's own


@dataclass(frozen=True, kw_only=True)
class FileTask(CaseTask):
    rules: FileRules
    read: Read

    def comparer(self, case: str) -> _FileReader:
        return _FileReader(self.read, self.rules.max_bytes)

    def write_perfect_submission(self, target: Path) -> None:
        target.mkdir(parents=True, exist_ok=True)
        for (file,) in self.references.values():
            shutil.copyfile(file.path, target / file.name)


def _load(definition: Definition, suffix: str, read: Read) -> FileTask:
    folder, spec = definition.folder, definition.spec(FileSpec)
    paths = [
        path for path in children(folder.data) if path.name.lower() not in (MANIFEST_FILE, GROUPS_FILE, DATASET_FILE)
    ]
    found = {path.name[: -len(suffix)]: path for path in paths if path.name.lower().endswith(suffix)}
    cases = folder.select_cases(found)
    folder.require_cases(len(cases))
    selection = definition.select(spec.metrics or [metric.name for metric in definition.kind.metrics])
    return FileTask(
        folder=folder,
        rules=FileRules(**folder.common_rules(spec), kind=definition.kind.name, cases=cases, suffix=suffix),
        spec=spec,
        metrics=selection.metrics,
        selection=selection,
        references={case: (Source.of(found[case]),) for case in cases},
        stand_ins=(),
        read=read,
    )


def file_kind(name: str, *, suffix: str, read: Read, metrics: Sequence[Metric], **further: Any) -> Kind:
    """`read` turns a file's bytes into what the metrics get, or raises `ValueError` to refuse the file.

    It must be a named function at the top of its module. `further` are further fields of `Kind`.
    """
    load = partial(_load, suffix=suffix.lower(), read=read)
    return Kind(name=name, load=load, rules=FileRules, spec=FileSpec, metrics=metrics, has_worst_values=True, **further)
