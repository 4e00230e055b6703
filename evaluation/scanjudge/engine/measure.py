"""The work on one case: read its inputs, and give each of its subjects to each metric."""

import pkgutil
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from typing import TypeVar

from scanjudge.contract.kind import Kind, Subjects
from scanjudge.contract.metric import LEFT_OUT, Metric, Selection
from scanjudge.contract.rules import Files, Rules, read_to_end
from scanjudge.contract.task import PREDICTION, Case, Input, MeasuredCase, answer_role
from scanjudge.core.errors import BadFileError, Finding, PluginError, ScanjudgeError, blame_plugin, blame_submission
from scanjudge.core.limits import Limits
from scanjudge.core.schema import Settings
from scanjudge.core.types import Record, spanned_axes
from scanjudge.engine.registry import is_built_in
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.ground_truth.task_files import CommonSpec
from scanjudge.io.records import fingerprint
from scanjudge.results.cases import WHOLE, PartTerms, PartValues
from scanjudge.results.keys import Key
from scanjudge.results.lesions import MatchedRegion

_FACT = "fact."  # a record keeps arrays at its top only, so each fact is an entry of its own
_PENALISED, _MATCHED = "penalised values", "matched regions"  # the engine's facts
_WORKER_BYTES = 3 << 27
Plan = TypeVar("Plan")


@dataclass(frozen=True)
class Method:
    """How a task's cases are measured. A worker looks the kind up, since its functions may be lambdas."""

    kind_found_in: str
    spec: CommonSpec
    selection: Selection
    parts: Collection[str | None]  # those that have keys
    lists_objects: bool = True  # for lesions.csv

    @property
    def has_object_table(self) -> bool:
        return self.lists_objects and any(metric.matcher for metric in self.selection.metrics)

    def jobs(self, cases: Sequence[Case]) -> list[Job[tuple[Case, "Method"]]]:
        names = [metric.name for metric in self.selection.metrics]
        settings = fingerprint(self.kind_found_in, self.spec.scoring(), names, self.selection.stored())
        return [_job(measure, case, (case, self), f"{settings} {self.has_object_table}") for case in cases]


def verification(rules: Rules, name: str, files: Files, limits: Limits) -> Job[Case]:
    """Reads a prediction exactly as measuring does, and throws the value away."""
    case = Case({PREDICTION: Input(rules.reader, rules.place)}, {PREDICTION: files}, rules.expected(name, limits))
    return _job(verify, case, case, "")


def _job(function: Callable[[Job[Plan], Runtime], Record], case: Case, plan: Plan, settings: str) -> Job[Plan]:
    readers = [declared.reader for declared in case.inputs.values()]
    files = tuple(file for of_role in case.files.values() for file in of_role)
    expected = case.expected
    key = fingerprint(
        settings,
        [(type(reader).__name__, reader.model_dump_json()) for reader in readers],
        [case.name, case.stand_in, case.failed, repr(expected.grid), expected.cases, expected.tolerant],
        [file.name for file in files if expected.cases],  # a file for all cases may name one of them
    )
    memory_bytes = _WORKER_BYTES + sum(reader.memory_bytes(expected) for reader in readers)
    return Job(function, case.name, files, plan, key, limits=expected.limits, memory_bytes=memory_bytes)


def verify(job: Job[Case], _: Runtime) -> Record:
    case = replace(job.plan)
    # A plug-in's reader runs here only on a submission that is refused anyway, and no reference tells who is at fault.
    with suppress(PluginError):
        read_to_end(case[PREDICTION])
    return {"notices": [astuple(notice) for notice in case.notes.notices]}


def notices_in(record: Record) -> list[Finding]:
    return [Finding(*notice) for notice in record["notices"]]


def measured_case(record: Record) -> MeasuredCase:
    facts = {name.removeprefix(_FACT): fact for name, fact in record.items() if name.startswith(_FACT)}
    return MeasuredCase(record["values"], record["terms"], record["digest"], notices_in(record), facts)


def measure(job: Job[tuple[Case, Method]], _: Runtime) -> Record:
    unread, method = job.plan
    case = replace(unread)  # the job outlives its work, and must not keep the images
    kind: Kind = pkgutil.resolve_name(method.kind_found_in)
    case[PREDICTION]
    values: PartValues = {}
    terms: PartTerms = {}
    if kind.sharing and kind.sharing.keep:
        case.notes.facts |= kind.sharing.keep(case, method.spec)
    else:
        values, terms = _blaming_misfits(kind, case, method)
    read_to_end(case[PREDICTION])
    return {
        "values": values,
        "terms": terms,
        "digest": "" if kind.sharing else _digest(case, method),
        "notices": list(dict.fromkeys(map(astuple, case.notes.notices))),
        **{_FACT + name: fact for name, fact in case.notes.facts.items()},
    }


def _digest(case: Case, method: Method) -> str:
    """A plug-in's metric may use the spacing, even where its kind's do not."""
    if case.expected.grid and any(metric.is_users for metric in method.selection.metrics):
        return f"{case.digest()}, {' x '.join(f'{step:.4g}' for step in case.spacing_mm)} mm"
    return case.digest()


def _blaming_misfits(kind: Kind, case: Case, method: Method) -> tuple[PartValues, PartTerms]:
    """A metric that fails on a prediction of another shape than the reference, and not on that, refuses it."""
    if PREDICTION not in case.files:
        return _measurements(kind, case, method)
    with blame_submission(case.files[PREDICTION][0].name):
        try:
            return _measurements(kind, case, method)
        except PluginError:
            role = answer_role(case.inputs)
            if role is None or _shape(case[role]) == _shape(case[PREDICTION]):
                raise
            _measurements(kind, replace(case, files={**case.files, PREDICTION: case.files[role]}), method)
            cause = "the prediction's shape does not fit its case"
            raise BadFileError(cause, fix="See the challenge's instructions.") from None


def _shape(value: object) -> object:
    if isinstance(value, Mapping):
        return {name: _shape(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_shape(item) for item in value]
    return tuple(getattr(value, "shape", ()))


def _measurements(kind: Kind, case: Case, method: Method) -> tuple[PartValues, PartTerms]:
    values: PartValues = {}
    terms: PartTerms = {}
    selection = method.selection
    metrics = [metric for metric in selection.metrics if metric.measure]
    is_ours = is_built_in(kind)
    # What one metric could change, the next gets anew. Only our own subjects are known to be read-only.
    rounds = [metrics] if is_ours and case.is_read_only else [[metric] for metric in metrics]
    for of_round in rounds:
        given = case if case.is_read_only else case.private_copy()
        subjects = kind.subjects(given, method.spec) if is_ours else _subjects_of_plugin(kind, given, method)
        for part, subject in subjects:
            chosen = [metric for metric in of_round if selection.applies(metric, part)]
            numbers, tuples = _of_subject(case, part, subject, chosen, method)
            values[part] = values.get(part, {}) | numbers
            if tuples:
                terms[part] = terms.get(part, {}) | tuples
    return values, terms


def _subjects_of_plugin(kind: Kind, case: Case, method: Method) -> Subjects:
    what, unused = f"`subjects` of the kind {kind.name}", {WHOLE, *method.parts} - {None}
    with blame_plugin(case.name, what, passing=(ScanjudgeError, BadFileError)):
        for part, subject in kind.subjects(case, method.spec):
            if part not in unused:
                cause = f"{what} gave a part twice, or one that `load` does not list in `parts`"
                raise PluginError(Finding(case.name, cause, repr(part)))
            unused.remove(part)
            yield part, subject


def _of_subject(
    case: Case, part: str, subject: object, metrics: Sequence[Metric], method: Method
) -> tuple[Record, Record]:
    """The numbers with any further values, and the terms."""
    numbers: Record = {}
    tuples: Record = {}
    further: Record = {}
    selection, cases_may_fail = method.selection, method.spec.on_missing == "worst"
    for metric in metrics:
        settings = selection.settings_of(metric, part)
        if metric.name not in case.notes.left_out.get(part, ()):
            value = metric.value(case.name, subject, settings, case.failed)
            if cases_may_fail and metric.is_users and isinstance(value, float) and not case.failed:
                value = metric.no_worse_than_failed(value, case.name, subject, settings)
            if value is not LEFT_OUT:
                (tuples if metric.whole_set else numbers)[metric.name] = value
                if not case.failed and metric.holds_penalty(subject, settings):
                    case.notes.facts.setdefault(_PENALISED, []).append([part, metric.name])
        if method.lists_objects:
            _note_objects(case, part, subject, metric, settings)
        if not case.failed:
            further |= metric.further_values(case.name, subject, settings)
    taken = {metric.name for metric in selection.metrics}
    return numbers | {name: value for name, value in further.items() if name not in taken}, tuples


def _note_objects(case: Case, part: str, subject: object, metric: Metric, settings: Settings | None) -> None:
    if metric.matcher is None:
        return
    facts = case.notes.facts
    matched = facts.setdefault(_MATCHED, [])
    if not any(noted[:2] == [part, metric.matcher.name] for noted in matched):
        table = facts[f"{_MATCHED} {len(matched)}"] = metric.object_table(subject, settings)
        axes = spanned_axes(case.grid.shape) if table["centre"].shape[1] == 2 else [0, 1, 2]
        affine = case.grid.affine.tolist() if case.grid.known == "position" else None
        matched.append([part, metric.matcher.name, axes, affine])


def matched_regions(measured: Mapping[str, MeasuredCase]) -> list[MatchedRegion]:
    return [
        MatchedRegion(name, part, matching, axes, affine, case.facts[f"{_MATCHED} {n}"])
        for name, case in measured.items()
        for n, (part, matching, axes, affine) in enumerate(case.facts.get(_MATCHED, ()))
    ]


def penalised_cases(measured: Mapping[str, MeasuredCase], keys: Sequence[Key]) -> dict[str, list[str]]:
    """For each key that has any, the cases whose value holds a penalty."""
    cases: dict[tuple[str, str | None], set[str]] = {}
    for name, case in measured.items():
        for part, metric in case.facts.get(_PENALISED, ()):
            cases.setdefault((metric, part), set()).add(name)
            cases.setdefault((metric, None), set()).add(name)
    return {key.name: sorted(cases[key.metric, key.part]) for key in keys if (key.metric, key.part) in cases}
