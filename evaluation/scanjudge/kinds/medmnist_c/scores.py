"""Reads one dataset's score arrays, from .npy, .csv or one .npz."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from scanjudge.contract.reader import Expected, Files, Read, Reader
from scanjudge.core.errors import BadFileError, Finding, SubmissionError, blame_submission, count, excerpt
from scanjudge.io.arrays import NPY_MAGIC, Npz, open_npz, read_npy
from scanjudge.io.grid import Grid
from scanjudge.io.source import Source
from scanjudge.kinds.medmnist_c.consistency import Agreement, require_consistent
from scanjudge.kinds.medmnist_c.datasets import CLEAN, DATASETS, SEVERITIES, dataset_of
from scanjudge.kinds.medmnist_c.remarks import Remark, notices
from scanjudge.kinds.medmnist_c.tables import score_table
from scanjudge.kinds.medmnist_c.values import Expectation, Scores, interpreted

_TEXT_BYTES_PER_VALUE = 64  # 18 digits and an exponent, in UTF-16
_SLACK_BYTES = 1 << 20
Conditions = Generator[tuple[str, Scores], None, list[Finding]]


class ScoreArrays(Reader[Conditions]):
    """One array is held at a time, beside the clean one. Each one's shape is checked before it is allocated."""

    images: dict[str, int]  # dataset -> number of test images
    logits: bool = False
    require_auc: bool = False
    check_corruptions: bool = True

    def expectation(self, dataset: str) -> Expectation:
        return Expectation(dataset, self.images[dataset], self.logits, self.require_auc, self.check_corruptions)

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
    dataset = DATASETS[expected.dataset]
    problems: list[Finding] = []
    remarks = {}
    readers: list[tuple[str, Callable[[str, Expectation], Scores]]]
    agreements: dict[str, Agreement] = {}
    with ExitStack() as stack:
        if len(files) == 1:
            with blame_submission(files[0].name):
                bundle = stack.enter_context(open_npz(files[0], _most_npz_bytes(expected)))
            readers = [
                (f"{files[0].name} [{condition}]", partial(_from_npz, bundle)) for condition in dataset.conditions
            ]
        else:
            readers = [(file.name, partial(_from_file, file)) for file in files]
        for condition, (subject, read) in zip(dataset.conditions, readers, strict=True):
            try:
                scores = read(condition, expected)
            except BadFileError as error:
                problems.append(error.about(subject))
            if problems:
                continue
            if condition == CLEAN:
                clean = scores
            else:
                agreements[condition] = Agreement.of(clean.probabilities, scores.probabilities)
                if agreements[condition].repeats_clean:
                    scores = scores.remarking(Remark.REPEATS_CLEAN)
            remarks[condition] = scores.remarks
            yield condition, scores
    if problems:
        raise SubmissionError(problems)
    if expected.check_corruptions:
        with blame_submission(files[0].name if len(files) == 1 else f"{files[0].name} and its corruptions"):
            require_consistent(agreements)
    return notices(dataset, remarks)


def could_be_scored(file: Source, condition: str | None, expected: Expectation) -> bool:
    """Whether a file holds acceptable scores for `condition` or, without one, is an .npz with clean scores."""
    try:
        if condition:
            _from_file(file, condition, expected)
        else:
            with open_npz(file, _most_npz_bytes(expected)) as bundle:
                _from_npz(bundle, CLEAN, expected)
    except BadFileError:
        return False
    return True


def plain(name: str) -> str:
    return re.sub(r"[- .]", "_", name.strip().lower())


def mentions(name: str, condition: str) -> bool:
    return f"_{condition}_" in f"_{plain(name)}_"


def _most_npz_bytes(expected: Expectation) -> int:
    dataset = DATASETS[expected.dataset]
    return 16 * dataset.classes * sum(map(expected.rows, dataset.conditions)) + _SLACK_BYTES


def _from_npz(bundle: Npz, condition: str, expected: Expectation) -> Scores:
    def read(name: str) -> Scores:
        return interpreted(bundle.read(name, partial(expected.check_shape, condition)), condition, expected)

    fix = "The .npz needs one array named clean and one named after each corruption."
    names = [name for name in bundle.names if plain(name) == condition]
    if not names:
        raise BadFileError("scores are missing", fix=fix)
    for name in bundle.names:
        if mentions(name, condition) and plain(name) not in DATASETS[expected.dataset].conditions:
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
    classes = DATASETS[expected.dataset].classes
    most = _TEXT_BYTES_PER_VALUE * (classes + 1) * SEVERITIES * expected.images + _SLACK_BYTES
    table = score_table(file.read_bytes(most), expected.rows(condition), classes)
    expected.check_shape(condition, table.scores.shape)
    scores = interpreted(table.scores, condition, expected)
    return scores if table.indexed else scores.remarking(Remark.NO_INDEX)
