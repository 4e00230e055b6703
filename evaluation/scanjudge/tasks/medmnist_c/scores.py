"""Reads one dataset's score arrays, from .npy, .csv or one .npz, and refuses what would be misread."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np

from scanjudge.core.errors import BadFileError, Finding, SubmissionError, blame_submission, count
from scanjudge.core.types import Array, Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.io.arrays import NPY_MAGIC, Npz, ShapeCheck, open_npz, read_npy
from scanjudge.io.grid import size_text
from scanjudge.io.source import Source
from scanjudge.io.tables import NumericTable, numeric_table
from scanjudge.tasks.medmnist_c.datasets import CLEAN, DATASETS, SEVERITIES
from scanjudge.tasks.rules import Files

_TEXT_BYTES_PER_VALUE = 64  # 18 digits and an exponent, in UTF-16
_SLACK_BYTES = 1 << 20
_INDEX = "The first column must number the rows from 0, each once."


class Expectation(NamedTuple):
    dataset: str
    images: int
    logits: bool

    def rows(self, part: str) -> int:
        return self.images * (1 if part == CLEAN else SEVERITIES)

    def check_shape(self, part: str, shape: tuple[int, ...]) -> None:
        classes, rows = DATASETS[self.dataset].classes, self.rows(part)
        detail = f"found {size_text(shape) or 'one number'}, expected {rows}x{classes}"
        if shape[:1] != (rows,):
            fix = (
                "Clean scores have one row per test image; a corruption has five blocks of that many, severity 1 first."
            )
            raise BadFileError("array has the wrong number of rows", detail, fix)
        if shape[1:] not in ([(), (1,), (2,)] if classes == 2 else [(classes,)]):
            fix = "Send one score per class: no class numbers, and an index column in a CSV only."
            raise BadFileError("array has the wrong number of columns", detail, fix)


def each_part(files: Files, expected: Expectation) -> Iterator[tuple[str, Array]]:
    """Each part's probabilities as (rows, columns). Ends by raising `SubmissionError` if any was refused."""
    dataset, problems = DATASETS[expected.dataset], list[Finding]()
    readers: list[tuple[str, Callable[[ShapeCheck], Array]]]
    with ExitStack() as stack:
        if len(files) == 1:
            most = 16 * dataset.classes * sum(map(expected.rows, dataset.parts)) + _SLACK_BYTES
            with blame_submission(files[0].name):
                bundle = stack.enter_context(open_npz(files[0], most))
            readers = [(f"{files[0].name} [{part}]", partial(_from_npz, bundle, part)) for part in dataset.parts]
        else:
            most = _TEXT_BYTES_PER_VALUE * (dataset.classes + 1) * SEVERITIES * expected.images + _SLACK_BYTES
            readers = [(file.name, partial(_from_file, file, most)) for file in files]
        for part, (subject, read) in zip(dataset.parts, readers, strict=True):
            try:
                scores = _probabilities(read(partial(expected.check_shape, part)), expected)
            except BadFileError as error:
                problems.append(error.about(subject))
            else:
                if not problems:
                    yield part, scores
    if problems:
        raise SubmissionError(problems)


def verify(job: Job[Expectation], _: Runtime) -> Record:
    return {"parts": [part for part, _scores in each_part(job.files, job.plan)]}


def _from_npz(bundle: Npz, part: str, check_shape: ShapeCheck) -> Array:
    names = [name for name in bundle.names if re.sub(r"[- ]", "_", name.strip().lower()) == part]
    if len(names) != 1:
        cause = "duplicate arrays for one corruption" if names else "scores are missing"
        raise BadFileError(cause, fix="The .npz needs one array named clean and one named after each corruption.")
    return bundle.read(names[0], check_shape)


def _from_file(file: Source, max_text_bytes: int, check_shape: ShapeCheck) -> Array:
    with file.open() as reader:
        if reader.peek(len(NPY_MAGIC)) == NPY_MAGIC or not file.name.lower().endswith(".csv"):
            return read_npy(reader, check_shape)
    scores = _by_index(numeric_table(file.read_bytes(max_text_bytes)))
    check_shape(scores.shape)
    return scores


def _by_index(parsed: NumericTable) -> Array:
    """The score columns in row-index order."""
    names, table, open_ended = parsed
    width = table.shape[1]
    if len(table) > 1 and np.array_equal(table[0], np.arange(width)) and (table[1:, 0] == 0).any():
        table = table[1:]  # the header 0, 1, 2, ... that pandas writes
    numbered = [int(match[1]) for name in names[1 - width :] if (match := re.search(r"(\d{1,9})$", name))]
    if len(numbered) == width - 1 and numbered != sorted(numbered):
        raise BadFileError("table's score columns are not in class order", fix="Put class 0 first.")
    if width == 2 and [name[-1] for name in names[-2:]] == ["0", "1"]:  # class 0 would pass for the positive class
        raise BadFileError("table has an empty cell in every row", "the header names two classes", "Fill both columns.")
    if width == 2 and open_ended:  # likewise, but it may be a stray separator
        fix = "Fill both classes' columns, or end each row with the positive class's score."
        raise BadFileError("table's rows hold one score and an empty cell", fix=fix)
    order = np.argsort(table[:, 0], kind="stable")
    if (wrong := np.flatnonzero(table[order, 0] != np.arange(len(table)))).size:
        at, found = int(wrong[0]), table[order[wrong[0]], 0]
        detail = (
            f"row {at - 1} is given twice" if found == at - 1 and at else f"row {at} is missing; the next is {found:g}"
        )
        raise BadFileError("table's row index is skipped, repeated or absent", detail, _INDEX)
    return table[order, 1:]


def _probabilities(scores: Array, expected: Expectation) -> Array:
    scores = scores.reshape(len(scores), -1)
    if scores.dtype != np.float32:
        with np.errstate(over="ignore", invalid="ignore"):
            scores = scores.astype(np.float64, copy=False)
    low, high = scores.min(), scores.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        bad = ~np.isfinite(scores)
        detail = f"{count(int(bad.sum()), 'value')}, the first in row {int(bad.any(axis=1).argmax())}"
        raise BadFileError("scores hold NaN or infinite values", detail, "Write a number for every image and class.")
    if expected.logits:
        from scipy.special import expit, softmax

        independent = DATASETS[expected.dataset].multi_label or scores.shape[1] == 1
        scores = scores.astype(np.float64)
        return np.asarray(expit(scores) if independent else softmax(scores, axis=1))
    if low < -1e-6 or high > 1 + 1e-6:
        fix = "Send probabilities: apply softmax or sigmoid to logits."
        raise BadFileError("scores lie outside [0, 1]", f"from {low:.4g} to {high:.4g}", fix)
    return scores
