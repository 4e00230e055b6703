"""What a MedMNIST-C submission must look like: which file is which dataset, seed and corruption."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import Field

from scanjudge.contract.rules import Assignment, Claim, Files, Place, Rules, distinct, duplicate
from scanjudge.core.errors import Finding, excerpt
from scanjudge.core.limits import Limits
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.names import ARRAY_SUFFIXES, names_labels, split_name
from scanjudge.io.source import Source
from scanjudge.kinds.medmnist_c.datasets import CLEAN, DATASETS, dataset_of, list_corruptions, run_name
from scanjudge.kinds.medmnist_c.notes import mixtures, notes_of
from scanjudge.kinds.medmnist_c.published import find_labels
from scanjudge.kinds.medmnist_c.scores import ScoreArrays, could_be_scored, mentions

_DATASET = re.compile(rf"({'|'.join(DATASETS)})(?:_c(?![a-z]))?(?:_(?:28|64|128|224)(?!\d))?")
_SEED = re.compile(r"(?<![a-z])seed_?(\d{1,18})(?!\d)")
_CORRUPTIONS = list_corruptions()
_NAMING = "`<dataset>_<clean|corruption>[_seed<k>].npy` or `.csv`"


class Slot(NamedTuple):
    dataset: str
    seed: int | None
    condition: str | None  # None for an .npz, which holds them all
    exact: bool = True  # otherwise the name has further words, and the file is never scored


class RunFiles(Place):
    """It assigns `<dataset>[_seed<k>]`: one .npz, or else a file for each condition, in the dataset's order."""

    datasets: list[str] | None = None  # whose labels are looked for
    seeds: list[int] | None = None
    left_out_seeds: list[int] = Field(default=[], exclude=True)  # the task has its own notice of these

    def find(self, folder: TaskFolder, cases: Sequence[str] | None) -> dict[str, Files]:
        return find_labels(folder.data, self.datasets)

    def case_of(self, assigned: str) -> str:
        return dataset_of(assigned)

    def _slot(self, name: str, rules: Rules) -> Slot | None:
        stem, suffix = split_name(name)
        if suffix not in ARRAY_SUFFIXES:
            return None
        folders, stem = (re.sub(r"[- ]", "_", text.lower()) for text in (name.rpartition("/")[0], stem))
        datasets, seeds = (pattern.findall(f"{folders}/{stem}") for pattern in (_DATASET, _SEED))
        # Grand Challenge strips the folders that all files share, and with them a lone dataset or seed.
        datasets = datasets or (list(rules.cases) if len(rules.cases) == 1 else [""])
        seeds = seeds or (self.seeds if self.seeds and len(self.seeds) == 1 else [])
        dataset, condition = datasets[-1], _SEED.sub("", _DATASET.sub("", stem)).strip("_")
        if dataset not in rules.cases:
            return None
        seed = int(seeds[-1]) if seeds else None
        if suffix == ".npz":
            return Slot(dataset, seed, None, exact=not condition and bool(_DATASET.search(f"{folders}/{stem}")))
        if suffix == ".csv" and re.match(r"test(?![a-z])", condition):  # MedMNIST's own name for a result
            rest = condition.removeprefix("test").strip("_")
            if any(corruption in rest for corruption in _CORRUPTIONS):
                condition = rest
            elif not any(map(names_labels, rest.split("_"))):
                condition = CLEAN
        if condition in DATASETS[dataset].conditions:
            return Slot(dataset, seed, condition)
        mentioned = [name for name in DATASETS[dataset].conditions if mentions(condition, name)]
        return Slot(dataset, seed, mentioned[0], exact=False) if mentioned else None

    def claims(self, name: str, rules: Rules) -> Claim:
        slot = self._slot(name, rules)
        if slot is None:
            return Claim.NONE
        return Claim.EXACT if slot.exact else Claim.LOOSE

    def submitted(self, files: Sequence[Source], rules: Rules) -> set[str]:
        return {slot.dataset for file in files if (slot := self._slot(file.name, rules)) and slot.exact}

    def assign(self, files: Sequence[Source], rules: Rules, limits: Limits) -> Assignment:
        by_slot: dict[Slot, list[Source]] = defaultdict(list)
        for file in files:
            if slot := self._slot(file.name, rules):
                by_slot[slot].append(file)
        found = {slot: distinct(same) if len(same) > 1 else same for slot, same in by_slot.items()}
        brought = sorted({slot.seed for slot in found if slot.exact}, key=lambda seed: -1 if seed is None else seed)
        seeds: Sequence[int | None] = self.seeds or brought or [None]
        if None in seeds and len(seeds) > 1:
            names = [files[0].name for slot, files in found.items() if slot.seed is None and slot.exact]
            cause = "files with and without a seed could each be the entry"
            fix = "Give every file a seed, or remove these."
            return Assignment(problems=[Finding.general(cause, excerpt(names), fix)])
        assignment = Assignment()
        if unasked := [seed for seed in brought if seed not in (*seeds, *self.left_out_seeds)]:
            cause = "files of seeds that were not asked for went unscored"
            assignment.notices.append(Finding.general(cause, excerpt(unasked)))
        for dataset in rules.cases:
            for seed in seeds:
                _assign_run(dataset, seed, found, assignment)
        assignment.problems += mixtures(notes_of(assignment.cases))
        assert isinstance(rules.reader, ScoreArrays)
        for slot, unscored in found.items():
            if not slot.exact:
                _refuse_rivals(slot, unscored, rules.reader, assignment)
        return assignment

    def instruction(self, rules: Rules) -> str:
        seeds = (
            f"Bring the seeds {excerpt(self.seeds, 50)}." if self.seeds else "All datasets need the same seeds, if any."
        )
        return (
            f"For each dataset, one array of scores for the clean test set and one per corruption, named {_NAMING}. "
            "`[seed<k>/]<dataset>/<clean|corruption>.npy` works too, as does one `<dataset>[_seed<k>].npz` of all "
            f"arrays. {seeds}"
        )


def _assign_run(dataset: str, seed: int | None, found: dict[Slot, list[Source]], assignment: Assignment) -> None:
    run = run_name(dataset, seed)
    bundles = found.get(Slot(dataset, seed, None), [])
    by_condition = {name: found.get(Slot(dataset, seed, name), []) for name in DATASETS[dataset].conditions}
    loose = [file for files in by_condition.values() for file in files]
    rivals = [bundles + loose] if bundles else list(by_condition.values())
    duplicates = [duplicate(run, files) for files in rivals if len(files) > 1]
    assignment.problems += duplicates
    missing = [name for name, files in by_condition.items() if not files]
    if missing and not bundles:
        fix = f"Every dataset needs its clean scores and each corruption, under the same seeds, as {_NAMING}."
        assignment.fail(run, [Finding(run, "scores are missing", excerpt(missing, 16), fix)])
    elif not duplicates:
        assignment.cases[run] = tuple(bundles or loose)


def _refuse_rivals(slot: Slot, unscored: Sequence[Source], reader: ScoreArrays, assignment: Assignment) -> None:
    """A file such as `clean_pred.npy` may be the prediction, and `clean.npy` something else."""
    run = run_name(slot.dataset, slot.seed)
    scored = assignment.cases.get(run, ())
    if slot.condition and len(scored) > 1:
        scored = (scored[DATASETS[slot.dataset].conditions.index(slot.condition)],)
    for file in unscored:
        is_rival = bool(scored) and could_be_scored(file, slot.condition, reader.expectation(slot.dataset))
        if is_rival and len(distinct([scored[0], file])) > 1:
            assignment.problems.append(duplicate(run, (scored[0], file)))
        else:
            assignment.notices.append(Finding(file.name, "file went unscored", fix=f"Scores are named {_NAMING}."))
