"""Grand Challenge, where a participant uploads either files or an algorithm.

An algorithm runs once for each case. predictions.json lists these jobs. Their outputs are named at random, so each
is renamed here after the case that the job's inputs name.
"""

import math
import re
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter, ValidationError, model_validator

from scanjudge.contract.rules import Claim, Rules
from scanjudge.core.errors import BadFileError, Finding, LimitError, count
from scanjudge.core.limits import Limits
from scanjudge.engine.run_time import RunTimes
from scanjudge.io.folders import children, write_json
from scanjudge.io.ids import case_id
from scanjudge.io.names import split_name
from scanjudge.io.source import Source
from scanjudge.io.text import parse_json
from scanjudge.platforms.base import GIB, Platform, SizeLimit, write_tar
from scanjudge.submission.discover import Submission, discover, file_fault, unreadable_folder
from scanjudge.submission.validation import wanted_by

INDEX = "predictions.json"
_MAX_INDEX_BYTES = 1 << 25  # about 10,000 jobs
_NAME_FIELD = "input_image_name"  # where a JSON input, such as a prompt, names its case
# An input keeps the name that it was uploaded under. These are the endings that `case_id` leaves on.
_UPLOAD_ENDING = re.compile(r"\.(ome|ndpi|mrxs|vms|vmu|scn|bif|e2e|fda|fds|json|txt)$", re.IGNORECASE)
_CHANNEL_ENDING = re.compile(r"(_\d{4}|-t1n|-t1c|-t2w|-t2f)$")


class _Socket(BaseModel):
    slug: str = ""
    relative_path: str = ""


class _Image(BaseModel):
    name: str


class _Value(BaseModel):
    socket: _Socket = Field(_Socket(), validation_alias=AliasChoices("socket", "interface"))
    image: _Image | None = None
    file: str | None = None
    value: object = None

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: object) -> object:
        return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value

    def names(self) -> list[str]:
        """The file names that this input gives for its case."""
        if self.image:
            return [self.image.name]
        if self.file:
            return [unquote(self.file.partition("?")[0])]
        entries = self.value if isinstance(self.value, list) else [self.value]
        return [str(entry[_NAME_FIELD]) for entry in entries if isinstance(entry, dict) and _NAME_FIELD in entry]


class _Job(BaseModel):
    pk: str
    inputs: list[_Value]
    outputs: list[_Value]
    status: str = "Succeeded"
    exec_duration: object = None
    invoke_duration: object = None  # of an algorithm that is a server

    @property
    def seconds(self) -> float:
        """NaN if it is not known, which must not fail a task that has no use for it."""
        with suppress(ValidationError):
            duration = _duration().validate_python(self.exec_duration or self.invoke_duration)
            if duration >= timedelta():
                return duration.total_seconds()
        return math.nan


@cache
def _duration() -> TypeAdapter[timedelta]:
    return TypeAdapter(timedelta)


def _read_jobs(path: Path, limits: Limits) -> list[_Job]:
    try:
        data = parse_json(Source.of(path).read_bytes(_MAX_INDEX_BYTES))
    except BadFileError as error:
        raise BadFileError(f"{INDEX}: {error.cause}", error.detail) from None
    if isinstance(data, list) and len(data) > limits.max_files:
        raise LimitError(f"{INDEX} lists too many jobs", f"at most {limits.max_files}")
    try:
        return TypeAdapter(list[_Job]).validate_python(data)
    except ValidationError:
        raise BadFileError(f"{INDEX} is not a list of jobs with pk, inputs and outputs") from None


def _add_outputs(job: _Job, root: Path, rules: Sequence[Rules], limits: Limits, found: Submission) -> None:
    renamed = []
    for output in job.outputs:
        takers = [task for task in rules if task.output_socket in (None, output.socket.slug)]
        if not takers:
            continue
        for path in _output_paths(job, output, root):
            suffix = split_name(path.name)[1] or path.suffix.lower()
            if suffix == ".zip":  # its members are named after their cases, as in an upload
                zipped = discover(path, wanted_by(takers), limits)
                folder = f"{takers[0].id}/" if len(takers) == 1 else ""
                found.files += [replace(file, name=folder + file.name) for file in zipped.files]
                found.problems += zipped.problems
                found.notices += zipped.notices
            else:
                for task in takers:
                    if name := _case_file(job, output, task, suffix) or _caseless_file(job, output, task, suffix):
                        renamed.append(Source(f"{task.id}/{name}", path))
    if min(len({file.name for file in renamed}), len({file.path for file in renamed})) < len(renamed):
        fix = "Write one image per output. With several outputs, the organiser sets output_socket in eval_spec.yaml."
        raise BadFileError("it is unclear which output of a job belongs to which task", fix=fix)
    found.files += renamed


def _add_run_time(job: _Job, outputs: Sequence[Source], rules: Sequence[Rules], found: Submission) -> None:
    for task in rules:
        names = [file.name for file in outputs if task.claims(file.name) or task.place.could_take(file.name, task)]
        if names:
            parts = {part for name in names for part in name.removeprefix(f"{task.id}/").split("/")}
            stems = parts | {part.rpartition(".")[0] for part in parts if "." in part}
            cases = {named[0] for stem in stems if (named := task.names.named(stem))}
            case = cases.pop() if len(cases) == 1 else None
            found.run_times.setdefault(task.id, RunTimes()).add(case, job.seconds)


def _case_file(job: _Job, output: _Value, task: Rules, suffix: str) -> str | None:
    """The name under which the task takes this job's output with this suffix, if it takes one."""
    inputs = [(value.socket.slug, case_id(split_name(name)[0])) for value in job.inputs for name in value.names()]
    if (case := task.place.case_of_inputs(inputs)) and task.claims(case + suffix) > Claim.LOOSE:
        return case + suffix
    names = set()
    for uploaded in (name for value in job.inputs for name in value.names()):
        stem = case_id(split_name(uploaded)[0])
        bare = case_id(_UPLOAD_ENDING.sub("", stem))
        # A multi-channel case has one input per channel, each named after the case plus an ending.
        stems = stem, bare, _CHANNEL_ENDING.sub("", bare)
        candidates = [task.place.name_of_output(each, output.socket.relative_path, suffix, task) for each in stems]
        names.update([name for name in candidates if task.claims(name) > Claim.LOOSE][:1])
    if len(names) > 1:
        raise BadFileError("one job's inputs name several cases", fix="Tell the organiser.")
    return names.pop() if names else None


def _caseless_file(job: _Job, output: _Value, task: Rules, suffix: str) -> str | None:
    """The name of an output that belongs to no one case: a volume of an unpaired set, or a table of all cases."""
    if task.place.holds_images:
        name = job.pk + suffix
        return name if not task.cases and task.claims(name) else None
    return output.socket.relative_path if task.claims(output.socket.relative_path) > Claim.LOOSE else None


def _output_paths(job: _Job, output: _Value, root: Path) -> list[Path]:
    relative = f"{job.pk}/output/{output.socket.relative_path}"
    place = root / relative
    climbs = ".." in relative.replace("\\", "/").split("/") or not job.pk or job.pk.startswith("/")
    if climbs or not relative.isprintable() or len(relative) > 250 or not place.resolve().is_relative_to(root):
        raise BadFileError(f"{INDEX} has a path that leads out of the submission")
    paths = [path for path in children(place) if split_name(path.name)[1]] if place.is_dir() else [place]
    for path in paths:
        if (path.is_symlink() or path.exists()) and (fault := file_fault(path, root, False)):
            raise BadFileError(fault)
    return [path for path in paths if path.exists()]


class _AlgorithmPhase(Platform):
    def discover(
        self, location: Path, rules: Sequence[Rules], limits: Limits, exclude: Collection[Path], follow_links: bool
    ) -> Submission:
        root = location.resolve()
        found = Submission()
        unmatched = 0
        try:
            if INDEX not in {path.name for path in children(root)} or file_fault(root / INDEX, root, False):
                raise BadFileError(f"{INDEX} is missing", fix="This evaluator scores algorithm submissions.")
            for job in _read_jobs(root / INDEX, limits):
                before = len(found.files)
                if job.status.lower() == "succeeded":
                    _add_outputs(job, root, rules, limits, found)
                    _add_run_time(job, found.files[before:], rules, found)
                unmatched += len(found.files) == before
                if len(found.files) > limits.max_files:
                    raise LimitError("the jobs wrote too many files", f"at most {limits.max_files}")
        except BadFileError as error:
            return Submission(problems=[error.about("")])
        except OSError as error:
            raise unreadable_folder(location, error) from None
        if unmatched:
            fix = f"A job's case is the name of its input image or file, or the {_NAME_FIELD} of its JSON input."
            found.notices.append(Finding.general(f"{count(unmatched, 'job')} gave no output for any case", fix=fix))
        return found

    def deliver(self, submission: Path, rules: Sequence[Rules]) -> None:
        """As one job, with a zip for each task."""
        outputs = []
        for task in rules:
            folder = task.id if len(rules) > 1 else "."
            shutil.make_archive(str(self.input / "job/output" / task.id), "zip", submission, folder)
            outputs.append({"socket": {"slug": task.output_socket or task.id, "relative_path": f"{task.id}.zip"}})
        write_json(self.input / INDEX, [{"pk": "job", "inputs": [], "outputs": outputs, "exec_duration": "PT0S"}])


_IMAGE_LIMITS = (
    SizeLimit(2 * GIB, "the 2 GiB that Grand Challenge takes from an unverified account"),
    SizeLimit(10 * GIB, "Grand Challenge's 10 GiB", binding=True),
)
FILES = Platform("files", uploads={"ground-truth.tar.gz": write_tar}, image_limits=_IMAGE_LIMITS)
ALGORITHM = _AlgorithmPhase(**vars(replace(FILES, name="grand-challenge-algorithm", hidden_cases=True)))
