"""Grand Challenge's predictions.json: each job's outputs, renamed after the case that its input names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter, ValidationError, model_validator

from scanjudge.core.errors import BadFileError, Finding, LimitError, count
from scanjudge.core.limits import Limits
from scanjudge.io.folders import children
from scanjudge.io.names import split_name
from scanjudge.io.source import Source
from scanjudge.io.text import parse_json
from scanjudge.submission.discover import Submission, file_fault, unreadable_folder
from scanjudge.tasks.rules import Rules

INDEX = "predictions.json"
_MAX_INDEX_BYTES = 1 << 25  # about 10,000 jobs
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

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: Any) -> Any:
        return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value

    @property
    def stem(self) -> str:
        return split_name(self.image.name if self.image else unquote((self.file or "").partition("?")[0]))[0]


class _Job(BaseModel):
    pk: str
    inputs: list[_Value]
    outputs: list[_Value]
    status: str = "Succeeded"


def discover_jobs(location: Path, rules: Sequence[Rules], limits: Limits) -> Submission:
    root, found, unmatched = location.resolve(), Submission(), 0
    try:
        if INDEX not in {path.name for path in children(root)} or file_fault(root / INDEX, root, False):
            raise BadFileError(f"{INDEX} is missing", fix="This evaluator scores algorithm submissions.")
        for job in _read_jobs(root / INDEX, limits):
            files = _job_files(job, root, rules) if job.status.lower() == "succeeded" else []
            found.files += files
            unmatched += not files
    except BadFileError as error:
        return Submission(problems=[error.about("")])
    except OSError as error:
        raise unreadable_folder(location, error) from None
    if unmatched:
        found.notices.append(Finding("", f"{count(unmatched, 'job')} gave no output for any case"))
    return found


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


def _job_files(job: _Job, root: Path, rules: Sequence[Rules]) -> list[Source]:
    stems = {value.stem for value in job.inputs} - {""}
    files = []
    for output in job.outputs:
        for path in _output_paths(job, output, root):
            suffix = split_name(path.name)[1]
            for task in rules:
                if task.output_socket not in (None, output.socket.slug):
                    continue
                # A multi-channel case has one input per channel, each named after the case plus an ending.
                names = {stem if task.claims(stem + suffix) else _CHANNEL_ENDING.sub("", stem) for stem in stems}
                names = {name + suffix for name in names if task.claims(name + suffix)}
                if len(names) > 1:
                    raise BadFileError("one job's inputs name several cases", fix="Tell the organiser.")
                files += [Source(f"{task.id}/{name}", path) for name in names]
    if len({file.name.partition("/")[0] for file in files}) < len(files) or len({f.path for f in files}) < len(files):
        fix = "Write one image per output. With several outputs, the organiser sets output_socket in eval_spec.yaml."
        raise BadFileError("it is unclear which output of a job belongs to which task", fix=fix)
    return files


def _output_paths(job: _Job, output: _Value, root: Path) -> list[Path]:
    relative = f"{job.pk}/output/{output.socket.relative_path}"
    parts = relative.replace("\\", "/").split("/")
    if ".." in parts or not job.pk or job.pk.startswith("/") or not relative.isprintable() or len(relative) > 250:
        raise BadFileError(f"{INDEX} has a path that leads out of the submission")
    place = root / relative
    if not place.resolve().is_relative_to(root):
        raise BadFileError(f"{INDEX} has a path that leads out of the submission")
    paths = [path for path in (children(place) if place.is_dir() else [place]) if split_name(path.name)[1]]
    for path in paths:
        if (path.is_symlink() or path.exists()) and (fault := file_fault(path, root, False)):
            raise BadFileError(fault)
    return [path for path in paths if path.exists()]
