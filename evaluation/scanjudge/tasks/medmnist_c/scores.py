"""Reads one dataset's score arrays, from .npy, .csv or one .npz."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import astuple
from functools import partial

import numpy as np

from scanjudge.core.errors import BadFileError, Finding, SubmissionError, blame_submission
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.io.arrays import NPY_MAGIC, Npz, open_npz, read_npy
from scanjudge.io.source import Source
from scanjudge.tasks.medmnist_c.datasets import CLEAN, DATASETS, SEVERITIES
from scanjudge.tasks.medmnist_c.remarks import Remark, notices
from scanjudge.tasks.medmnist_c.tables import score_table
from scanjudge.tasks.medmnist_c.values import Expectation, Scores, interpreted
from scanjudge.tasks.rules import Files

_TEXT_BYTES_PER_VALUE = 64  # 18 digits and an exponent, in UTF-16
_SLACK_BYTES = 1 << 20
_RERUN_NOISE = 1e-6  # by how much a model's scores for the same image may differ


def each_part(files: Files, expected: Expectation) -> Iterator[tuple[str, Scores]]:
    """Each part's scores, the clean ones first. Ends by raising `SubmissionError` if any was refused."""
    dataset, problems = DATASETS[expected.dataset], list[Finding]()
    readers: list[tuple[str, Callable[[str, Expectation], Scores]]]
    with ExitStack() as stack:
        if len(files) == 1:
            most = 16 * dataset.classes * sum(map(expected.rows, dataset.parts)) + _SLACK_BYTES
            with blame_submission(files[0].name):
                bundle = stack.enter_context(open_npz(files[0], most))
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
            elif _repeats(clean, scores):
                scores = scores.remarking(Remark.REPEATS_CLEAN)
            yield part, scores
    if problems:
        raise SubmissionError(problems)


def verify(job: Job[Expectation], _: Runtime) -> Record:
    remarks = defaultdict(list)
    for part, scores in each_part(job.files, job.plan):
        for remark in scores.remarks:
            remarks[remark.name].append(part)
    return {"notices": [astuple(notice) for notice in notices(job.case, DATASETS[job.plan.dataset], remarks)]}


def _repeats(clean: Scores, corrupted: Scores) -> bool:
    columns = min(clean.probabilities.shape[1], corrupted.probabilities.shape[1])  # one may lack class 0
    original, blocks = clean.probabilities[:, -columns:], np.split(corrupted.probabilities[:, -columns:], SEVERITIES)
    return all(
        np.allclose(block[rows], original[rows], rtol=0, atol=_RERUN_NOISE)
        for rows in (np.s_[:64], np.s_[:])  # a few rows mostly tell
        for block in blocks
    )


def _from_npz(bundle: Npz, part: str, expected: Expectation) -> Scores:
    names = [name for name in bundle.names if re.sub(r"[- ]", "_", name.strip().lower()) == part]
    if len(names) != 1:
        cause = "duplicate arrays for one corruption" if names else "scores are missing"
        raise BadFileError(cause, fix="The .npz needs one array named clean and one named after each corruption.")
    return interpreted(bundle.read(names[0], partial(expected.check_shape, part)), part, expected)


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
