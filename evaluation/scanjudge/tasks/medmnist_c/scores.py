"""Reads one dataset's score arrays, from .npy, .csv or one .npz."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import astuple
from functools import partial

from scanjudge.core.errors import BadFileError, Finding, SubmissionError, blame_submission, excerpt
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.io.arrays import NPY_MAGIC, Npz, open_npz, read_npy
from scanjudge.io.source import Source
from scanjudge.tasks.medmnist_c.consistency import Agreement, require_consistent
from scanjudge.tasks.medmnist_c.datasets import CLEAN, DATASETS, SEVERITIES
from scanjudge.tasks.medmnist_c.remarks import Remark, notices
from scanjudge.tasks.medmnist_c.tables import score_table
from scanjudge.tasks.medmnist_c.values import Expectation, Scores, interpreted
from scanjudge.tasks.rules import Files

_TEXT_BYTES_PER_VALUE = 64  # 18 digits and an exponent, in UTF-16
_SLACK_BYTES = 1 << 20


def each_part(files: Files, expected: Expectation) -> Iterator[tuple[str, Scores]]:
    """Each part's scores, the clean ones first. Ends by raising `SubmissionError` if any was refused."""
    dataset, problems = DATASETS[expected.dataset], list[Finding]()
    readers: list[tuple[str, Callable[[str, Expectation], Scores]]]
    agreements: dict[str, Agreement] = {}
    with ExitStack() as stack:
        if len(files) == 1:
            with blame_submission(files[0].name):
                bundle = stack.enter_context(open_npz(files[0], _most_npz_bytes(expected)))
            readers = [(f"{files[0].name} [{part}]", partial(_from_npz, bundle)) for part in dataset.parts]
        else:
            readers = [(file.name, partial(_from_file, file)) for file in files]
        for part, (subject, read) in zip(dataset.parts, readers, strict=True):
            try:
                scores = read(part, expected)
            except BadFileError as error:
                problems.append(error.about(subject))
            if problems:
                continue
            if part == CLEAN:
                clean = scores
            else:
                agreements[part] = Agreement.of(clean.probabilities, scores.probabilities)
                if agreements[part].repeats_clean:
                    scores = scores.remarking(Remark.REPEATS_CLEAN)
            yield part, scores
    if problems:
        raise SubmissionError(problems)
    if expected.check_corruptions:
        with blame_submission(files[0].name if len(files) == 1 else f"{files[0].name} and its corruptions"):
            require_consistent(agreements)


def verify(job: Job[Expectation], _: Runtime) -> Record:
    remarks = defaultdict(list)
    for part, scores in each_part(job.files, job.plan):
        for remark in scores.remarks:
            remarks[remark.name].append(part)
    return {"notices": [astuple(notice) for notice in notices(job.case, DATASETS[job.plan.dataset], remarks)]}


def could_be_scored(file: Source, part: str | None, expected: Expectation) -> bool:
    """Whether a file holds acceptable scores for `part` or, without one, is an .npz with clean scores."""
    try:
        if part:
            _from_file(file, part, expected)
        else:
            with open_npz(file, _most_npz_bytes(expected)) as bundle:
                _from_npz(bundle, CLEAN, expected)
    except BadFileError:
        return False
    return True


def plain(name: str) -> str:
    return re.sub(r"[- .]", "_", name.strip().lower())


def mentions(name: str, part: str) -> bool:
    return f"_{part}_" in f"_{plain(name)}_"


def _most_npz_bytes(expected: Expectation) -> int:
    dataset = DATASETS[expected.dataset]
    return 16 * dataset.classes * sum(map(expected.rows, dataset.parts)) + _SLACK_BYTES


def _from_npz(bundle: Npz, part: str, expected: Expectation) -> Scores:
    def read(name: str) -> Scores:
        return interpreted(bundle.read(name, partial(expected.check_shape, part)), part, expected)

    fix = "The .npz needs one array named clean and one named after each corruption."
    names = [name for name in bundle.names if plain(name) == part]
    if not names:
        raise BadFileError("scores are missing", fix=fix)
    for name in bundle.names:
        if mentions(name, part) and plain(name) not in DATASETS[expected.dataset].parts:
            with suppress(BadFileError):  # then it is no prediction
                read(name)
                names.append(name)
    if len(names) > 1:
        raise BadFileError("duplicate arrays for one corruption", excerpt(names), fix)
    return read(names[0])


def _from_file(file: Source, part: str, expected: Expectation) -> Scores:
    with file.open() as reader:
        if reader.peek(len(NPY_MAGIC)) == NPY_MAGIC or not file.name.lower().endswith(".csv"):
            return interpreted(read_npy(reader, partial(expected.check_shape, part)), part, expected)
    classes = DATASETS[expected.dataset].classes
    most = _TEXT_BYTES_PER_VALUE * (classes + 1) * SEVERITIES * expected.images + _SLACK_BYTES
    table = score_table(file.read_bytes(most), expected.rows(part), classes)
    expected.check_shape(part, table.scores.shape)
    scores = interpreted(table.scores, part, expected)
    return scores if table.indexed else scores.remarking(Remark.NO_INDEX)
