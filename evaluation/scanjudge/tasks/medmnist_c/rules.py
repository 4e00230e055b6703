"""What a MedMNIST-C submission must look like: which file is which dataset, seed and corruption."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from scanjudge.core.errors import BadFileError, Finding, count, excerpt
from scanjudge.core.limits import Limits
from scanjudge.execution.jobs import Job
from scanjudge.io.names import ARRAY_SUFFIXES, names_labels, split_name
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.tasks.medmnist_c.datasets import CLEAN, DATASETS, list_corruptions
from scanjudge.tasks.medmnist_c.scores import could_be_scored, mentions, verify
from scanjudge.tasks.medmnist_c.values import Expectation
from scanjudge.tasks.rules import Assignment, Claim, Files, Rules, duplicate

_DATASET = re.compile(rf"({'|'.join(DATASETS)})(?:_c(?![a-z]))?(?:_(?:28|64|128|224)(?!\d))?")
_SEED = re.compile(r"(?<![a-z])seed_?(\d{1,18})(?!\d)")
_CORRUPTIONS = list_corruptions()
_ALL = "*"  # the part that an .npz stands for
_NAMING = "`<dataset>_<clean|corruption>[_seed<k>].npy` or `.csv`"


class Slot(NamedTuple):
    dataset: str
    seed: int | None
    part: str
    exact: bool = True  # otherwise the name has further words, and the file is never scored


def case_name(dataset: str, seed: int | None) -> str:
    """One case is one dataset under one seed."""
    return dataset if seed is None else f"{dataset}_seed{seed}"


def dataset_of(case: str) -> str:
    return case.partition("_")[0]


def _same_bytes(file: Source, other: Source) -> bool:
    try:
        return file.sha256() == other.sha256()
    except BadFileError:
        return False


class MedMnistRules(Rules):
    kind: Literal["medmnist_c"] = "medmnist_c"
    images: dict[str, int]  # dataset -> number of test images
    seeds: list[int] | None = None
    logits: bool = False
    require_auc: bool = False
    check_corruptions: bool = True

    def _slot(self, name: str) -> Slot | None:
        stem, suffix = split_name(name)
        if suffix not in ARRAY_SUFFIXES:
            return None
        folders, stem = (re.sub(r"[- ]", "_", text.lower()) for text in (name.rpartition("/")[0], stem))
        datasets, seeds = (pattern.findall(f"{folders}/{stem}") for pattern in (_DATASET, _SEED))
        # Grand Challenge strips the folders that all files share, and with them a lone dataset or seed.
        datasets = datasets or (list(self.images) if len(self.images) == 1 else [""])
        seeds = seeds or (self.seeds if self.seeds and len(self.seeds) == 1 else [])
        dataset, part = datasets[-1], _SEED.sub("", _DATASET.sub("", stem)).strip("_")
        if dataset not in self.images:
            return None
        seed = int(seeds[-1]) if seeds else None
        if suffix == ".npz":
            return Slot(dataset, seed, _ALL, exact=not part and bool(_DATASET.search(f"{folders}/{stem}")))
        if suffix == ".csv" and re.match(r"test(?![a-z])", part):  # MedMNIST's own name for a result
            rest = part.removeprefix("test").strip("_")
            if any(corruption in rest for corruption in _CORRUPTIONS):
                part = rest
            elif not any(map(names_labels, rest.split("_"))):
                part = CLEAN
        if part in DATASETS[dataset].parts:
            return Slot(dataset, seed, part)
        mentioned = [name for name in DATASETS[dataset].parts if mentions(part, name)]
        return Slot(dataset, seed, mentioned[0], exact=False) if mentioned else None

    def claims(self, name: str) -> Claim:
        slot = self._slot(name)
        if slot is None:
            return Claim.NONE
        return Claim.EXACT if slot.exact else Claim.LOOSE

    def assign(self, files: Sequence[Source]) -> Assignment:
        assignment = Assignment()
        found: dict[Slot, list[Source]] = defaultdict(list)
        for file in files:
            slot = self._slot(file.name)
            if slot and not any(_same_bytes(other, file) for other in found[slot]):
                found[slot].append(file)
        brought = sorted({slot.seed for slot in found if slot.exact}, key=lambda seed: -1 if seed is None else seed)
        seeds: Sequence[int | None] = self.seeds or brought or [None]
        if None in seeds and len(seeds) > 1:
            names = [files[0].name for slot, files in found.items() if slot.seed is None and slot.exact]
            cause = "files with and without a seed could each be the entry"
            assignment.problems.append(Finding("", cause, excerpt(names), "Give every file a seed, or remove these."))
            return assignment
        if extra := [seed for seed in brought if seed not in seeds]:
            assignment.notices.append(
                Finding("", "files of seeds that were not asked for went unscored", excerpt(extra))
            )
        for dataset in self.images:
            for seed in seeds:
                self._assign_case(dataset, seed, found, assignment)
        for slot, unscored in found.items():
            if not slot.exact:
                self._refuse_rivals(slot, unscored, assignment)
        return assignment

    def _assign_case(
        self, dataset: str, seed: int | None, found: dict[Slot, list[Source]], assignment: Assignment
    ) -> None:
        case, bundles = case_name(dataset, seed), found.get(Slot(dataset, seed, _ALL), [])
        parts = {part: found.get(Slot(dataset, seed, part), []) for part in DATASETS[dataset].parts}
        loose = [file for files in parts.values() for file in files]
        repeated = (
            [bundles + loose] if bundles and len(bundles + loose) > 1 else [f for f in parts.values() if len(f) > 1]
        )
        assignment.problems += [duplicate(case, files) for files in repeated]
        if not bundles and (missing := [part for part, files in parts.items() if not files]):
            fix = f"Every dataset needs its clean scores and each corruption, under the same seeds, as {_NAMING}."
            assignment.fail(case, [Finding(case, "scores are missing", excerpt(missing, 16), fix)])
        elif not repeated:
            assignment.cases[case] = tuple(bundles or loose)

    def _refuse_rivals(self, slot: Slot, unscored: Sequence[Source], assignment: Assignment) -> None:
        """A file such as `clean_pred.npy` may be the prediction, and `clean.npy` something else."""
        case, part = case_name(slot.dataset, slot.seed), None if slot.part == _ALL else slot.part
        scored = assignment.cases.get(case, ())
        if part and len(scored) > 1:
            scored = (scored[DATASETS[slot.dataset].parts.index(part)],)
        for file in unscored:
            is_rival = bool(scored) and could_be_scored(file, part, self.expectation(case))
            if is_rival and not _same_bytes(file, scored[0]):
                assignment.problems.append(duplicate(case, (scored[0], file)))
            else:
                assignment.notices.append(Finding(file.name, "file went unscored", fix=f"Scores are named {_NAMING}."))

    def expectation(self, case: str) -> Expectation:
        dataset = dataset_of(case)
        return Expectation(dataset, self.images[dataset], self.logits, self.require_auc, self.check_corruptions)

    def inspect(self, case: str, files: Files, limits: Limits) -> None:
        """Nothing to do: each array's shape is checked as it is read, before it is allocated."""

    def verification(self, case: str, files: Files, limits: Limits) -> Job[Any]:
        return Job(verify, case, files, self.expectation(case), fingerprint(self.expectation(case)), limits=limits)

    def instructions(self) -> list[str]:
        seeds = (
            f"Bring the seeds {excerpt(self.seeds, 50)}."
            if self.seeds
            else "Every dataset must have the same seeds, if any."
        )
        return [
            f"For each dataset, one array of scores for the clean test set and one per corruption, named {_NAMING}.",
            "`[seed<k>/]<dataset>/<clean|corruption>.npy` works too, "
            "as does one `<dataset>[_seed<k>].npz` of all arrays.",
            f"Scores are {'logits' if self.logits else 'probabilities in [0, 1]'}, one column per class. "
            "A CSV has the zero-based row index first, or else its rows in the test set's order.",
            "Class labels are refused." if self.require_auc else "Class labels, from 0, work too, but give no AUC.",
            "A corruption has five times as many rows: all images at severity 1, then all at severity 2, and so on.",
            seeds,
            *(
                f"`{name}`: {count(images, 'image')}, {DATASETS[name].classes} columns; "
                f"{', '.join(DATASETS[name].parts)}."
                for name, images in self.images.items()
            ),
        ]
