"""Reads one dataset's score arrays, from .npy, .csv or one .npz."""

import re
from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from scanjudge.contract.rules import Expected, Files, Read, Reader
from scanjudge.core.errors import BadFileError, Finding, SubmissionError, blame_submission, count, excerpt
from scanjudge.core.types import Array
from scanjudge.io.arrays import NPY_MAGIC, Npz, NumericTable, numeric_table, read_npy
from scanjudge.io.grid import Grid
from scanjudge.io.source import Source
from scanjudge.kinds.medmnist_c.datasets import CLEAN, DATASETS, SEVERITIES, dataset_of
from scanjudge.kinds.medmnist_c.values import Agreement, Expectation, Remark, Scores, interpreted, require_consistent

_TEXT_BYTES_PER_VALUE = 64  # 18 digits and an exponent, in UTF-16
_SLACK_BYTES = 1 << 20
_ADVICE = {
    Remark.CLASS_LABELS: "Send one score per class to get it.",
    Remark.REPEATS_CLEAN: "Run the model on the corrupted images.",
}
Conditions = Generator[tuple[str, Scores], None, list[Finding]]
_CLASS_0 = re.compile(r"(p|prob[a-z]*|(.*[ _])?class)[ _]?0", re.IGNORECASE)


class ScoreArrays(Reader[Conditions]):
    """One array is held at a time, beside the clean one. Each one's shape is checked before it is allocated."""

    images: dict[str, int]  # dataset -> number of test images
    logits: bool = False
    require_auc: bool = False
    check_corruptions: bool = True

    def expectation(self, dataset: str) -> Expectation:
        images = self.images[dataset]
        return Expectation(DATASETS[dataset], images, self.logits, self.require_auc, self.check_corruptions)

    def read(self, files: Files, expected: Expected) -> Read[Conditions]:
        return Read(_each_condition(files, self.expectation(dataset_of(expected.case))))

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        return [
            f"Scores are {'logits' if self.logits else 'probabilities in [0, 1]'}, one column per class. "
            "A CSV has the zero-based row index first, or else its rows in the test set's order.",
            "Class labels are refused." if self.require_auc else "Class labels, from 0, work too, but give no AUC.",
            "A corruption has five times as many rows: all images at severity 1, then all at severity 2, and so on.",
            *(
                f"`{name}`: {count(images, 'image')}, {DATASETS[name].classes} columns; "
                f"{', '.join(DATASETS[name].conditions)}."
                for name, images in self.images.items()
            ),
        ]


def _each_condition(files: Files, expected: Expectation) -> Conditions:
    """Each condition's scores, the clean ones first. Ends by raising `SubmissionError` if any was refused."""
    problems: list[Finding] = []
    remarked: dict[Remark, list[str]] = {remark: [] for remark in Remark}
    agreements: dict[str, Agreement] = {}
    with blame_submission(files[0].name):
        bundle = _opened(files[0], expected) if len(files) == 1 else None
    for n, condition in enumerate(expected.dataset.conditions):
        try:
            scores = _from_npz(bundle, condition, expected) if bundle else _from_file(files[n], condition, expected)
        except BadFileError as error:
            problems.append(error.about(f"{files[0].name} [{condition}]" if bundle else files[n].name))
        if problems:
            continue
        if condition == CLEAN:
            clean = scores
        else:
            agreements[condition] = Agreement.of(clean.probabilities, scores.probabilities)
        for remark in scores.remarks:
            remarked[remark].append(condition)
        yield condition, scores
    if problems:
        raise SubmissionError(problems)
    if expected.check_corruptions:
        with blame_submission(files[0].name if bundle else f"{files[0].name} and its corruptions"):
            require_consistent(agreements)
    repeated = [name for name, agreement in agreements.items() if agreement.repeats_clean]
    if len(repeated) < len(agreements):  # a mild corruption may well change no class label, but always some score
        repeated = [name for name in repeated if name not in remarked[Remark.CLASS_LABELS]]
    remarked[Remark.REPEATS_CLEAN] = repeated
    # Without that check, the model is known to have seen the corrupted images.
    advice = _ADVICE if expected.check_corruptions else _ADVICE | {Remark.REPEATS_CLEAN: ""}
    return [
        Finding.general(remark.value, excerpt(names, 4), advice.get(remark, ""))
        for remark, names in remarked.items()
        if names
    ]


def could_be_scored(file: Source, condition: str | None, expected: Expectation) -> bool:
    """Whether a file holds acceptable scores for `condition` or, without one, is an .npz with clean scores."""
    with suppress(BadFileError):
        if condition:
            _from_file(file, condition, expected)
        else:
            _from_npz(_opened(file, expected), CLEAN, expected)
        return True
    return False


def plain(name: str) -> str:
    return re.sub(r"[- .]", "_", name.strip().lower())


def mentions(name: str, condition: str) -> bool:
    return f"_{condition}_" in f"_{plain(name)}_"


def _opened(file: Source, expected: Expectation) -> Npz:
    values = expected.dataset.classes * sum(map(expected.rows, expected.dataset.conditions))
    return Npz(file, 16 * values + _SLACK_BYTES)


def _from_npz(bundle: Npz, condition: str, expected: Expectation) -> Scores:
    def read(name: str) -> Scores:
        return interpreted(bundle.read(name, partial(expected.check_shape, condition)), condition, expected)

    fix = "The .npz needs one array named clean and one named after each corruption."
    names = [name for name in bundle.names if plain(name) == condition]
    if not names:
        raise BadFileError("scores are missing", fix=fix)
    for name in bundle.names:
        if mentions(name, condition) and plain(name) not in expected.dataset.conditions:
            with suppress(BadFileError):  # then it is no prediction
                read(name)
                names.append(name)
    if len(names) > 1:
        raise BadFileError("duplicate arrays for one corruption", excerpt(names), fix)
    return read(names[0])


def _from_file(file: Source, condition: str, expected: Expectation) -> Scores:
    with file.open() as reader:
        if reader.peek(len(NPY_MAGIC)) == NPY_MAGIC or not file.name.lower().endswith(".csv"):
            return interpreted(read_npy(reader, partial(expected.check_shape, condition)), condition, expected)
    classes = expected.dataset.classes
    most = _TEXT_BYTES_PER_VALUE * (classes + 1) * SEVERITIES * expected.images + _SLACK_BYTES
    values, indexed = _score_table(file.read_bytes(most), expected.rows(condition), classes)
    expected.check_shape(condition, values.shape)
    scores = interpreted(values, condition, expected)
    return scores if indexed else Scores(scores.probabilities, (*scores.remarks, Remark.NO_INDEX))


def _score_table(data: bytes, rows: int, classes: int) -> tuple[Array, bool]:
    """The scores, and whether they had an index. The expected `rows` and `classes` tell a header and an index."""
    table = numeric_table(data)
    numbers = table.numbers
    if len(numbers) == rows + 1 and np.array_equal(numbers[0], np.arange(numbers.shape[1])):
        numbers = numbers[1:]  # the header 0, 1, 2, ... that pandas writes
    indexed = numbers.shape[1] > 1 and _is_index(numbers[:, 0], classes)
    scores = numbers[_row_order(numbers[:, 0]), 1:] if indexed else numbers
    if not indexed:
        _check_unindexed(scores, table.names, rows)
    _check_header(table, scores.shape[1])
    if scores.shape[1] == 2:
        _require_two_classes(scores, table.names[-2:])
    return scores, indexed


def _is_index(column: Array, classes: int) -> bool:
    """Whole numbers that cannot be class labels, even if they do not number the rows rightly."""
    if not np.all(column == np.floor(column)):
        return False
    return bool(column.max() >= classes) or np.array_equal(np.sort(column), np.arange(len(column)))


def _row_order(index: Array) -> Array:
    order = np.argsort(index, kind="stable")
    if (wrong := np.flatnonzero(index[order] != np.arange(len(index)))).size:
        at, found = int(wrong[0]), index[order[wrong[0]]]
        detail = (
            f"row {at - 1} is given twice" if found == at - 1 and at else f"row {at} is missing; the next is {found:g}"
        )
        fix = "The first column must number the rows from 0, each once."
        raise BadFileError("table's row index is skipped, repeated or absent", detail, fix)
    return order


def _check_unindexed(scores: Array, names: list[str], rows: int) -> None:
    if names and len(scores) == rows - 1:
        detail = f"it is {excerpt(repr(name[:20]) for name in names)}"
        fix = "Write a number in every cell, and a row for every image."
        cause = "table lacks a row, or its first row is not all numbers and passed for a header"
        raise BadFileError(cause, detail, fix)
    if scores.shape[1] == 2 and np.all(scores == np.floor(scores)) and scores[:, 1].max() > 1:
        fix = "Use decimal points, or put the row index and a semicolon before each score."
        raise BadFileError("table holds pairs of whole numbers, which may be one score with a decimal comma", fix=fix)


def _require_two_classes(scores: Array, names: list[str]) -> None:
    """Columns that are not numbered by class may be two predictions, or a prediction beside the true label."""
    if len(names) < 2 or [name[-1:] for name in names] == ["0", "1"]:
        return
    are_classes = np.isin(scores, (0, 1)).all(axis=0)
    are_probabilities = scores.min() >= 0 and scores.max() <= 1
    sum_to_one = np.allclose(scores.sum(axis=1), 1, atol=0.02)
    if (are_classes.all() and sum_to_one) or (are_probabilities and not are_classes.any() and not sum_to_one):
        fix = "Send one of them or, if they are the two classes', name them p0 and p1."
        raise BadFileError("two columns could each be the prediction", excerpt(names), fix)


def _check_header(table: NumericTable, columns: int) -> None:
    numbered = [int(match[1]) for name in table.names[-columns:] if (match := re.search(r"(\d{1,9})$", name))]
    if len(numbered) == columns and numbered != sorted(numbered):
        raise BadFileError("table's score columns are not in class order", fix="Put class 0 first.")
    if columns > 1:
        return
    if [name[-1] for name in table.names[-2:]] == ["0", "1"]:  # class 0 would pass for the positive class
        raise BadFileError("table has an empty cell in every row", "the header names two classes", "Fill both columns.")
    if table.names and _CLASS_0.fullmatch(table.names[-1]):
        fix = "Send class 1's score, alone or after class 0's. If this is class 1's, rename the column."
        raise BadFileError("table's only score column is named after class 0", table.names[-1], fix)
    if table.open_ended:  # likewise, but it may be a stray separator
        fix = "Fill both classes' columns, or end each row with the positive class's score."
        raise BadFileError("table's rows hold one score and an empty cell", fix=fix)
