"""What a MedMNIST-C submission must look like: which file is which dataset, seed and corruption."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from scanjudge.core.errors import Finding, count, excerpt
from scanjudge.core.limits import Limits
from scanjudge.execution.jobs import Job
from scanjudge.io.names import ARRAY_SUFFIXES, split_name
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.tasks.medmnist_c.datasets import CLEAN, DATASETS, list_corruptions
from scanjudge.tasks.medmnist_c.scores import verify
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


def case_name(dataset: str, seed: int | None) -> str:
    """One case is one dataset under one seed."""
    return dataset if seed is None else f"{dataset}_seed{seed}"


def dataset_of(case: str) -> str:
    return case.partition("_")[0]


class MedMnistRules(Rules):
    kind: Literal["medmnist_c"] = "medmnist_c"
    images: dict[str, int]  # dataset -> number of test images
    seeds: list[int] | None = None
    logits: bool = False
    require_auc: bool = False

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
        if suffix == ".npz":
            part = _ALL if not part and _DATASET.search(f"{folders}/{stem}") else ""
        elif suffix == ".csv" and re.match(r"test(?![a-z])", part):  # MedMNIST's own name for a result
            rest = part.removeprefix("test").strip("_")
            part = rest if any(corruption in rest for corruption in _CORRUPTIONS) else CLEAN
        if dataset not in self.images or part not in (_ALL if suffix == ".npz" else CLEAN, *DATASETS[dataset].alexnet):
            return None
        return Slot(dataset, int(seeds[-1]) if seeds else None, part)

    def claims(self, name: str) -> Claim:
        return Claim.EXACT if self._slot(name) else Claim.NONE

    def assign(self, files: Sequence[Source]) -> Assignment:
        assignment = Assignment()
        found: dict[Slot, list[Source]] = defaultdict(list)
        for file in files:
            if slot := self._slot(file.name):
                found[slot].append(file)
        brought = sorted({slot.seed for slot in found}, key=lambda seed: -1 if seed is None else seed)
        seeds: Sequence[int | None] = self.seeds or brought
        if extra := [seed for seed in brought if seed not in seeds]:
            assignment.notices.append(
                Finding("", "files of seeds that were not asked for went unscored", excerpt(extra))
            )
        for dataset in self.images:
            for seed in seeds:
                self._assign_case(dataset, seed, found, assignment)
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

    def expectation(self, case: str) -> Expectation:
        return Expectation(dataset_of(case), self.images[dataset_of(case)], self.logits, self.require_auc)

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
