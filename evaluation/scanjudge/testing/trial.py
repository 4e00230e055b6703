"""A sampled task, and the means to write, vary and score it through the public interface."""

import random
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import yaml

from scanjudge.core.errors import ChallengeError, SubmissionError
from scanjudge.pipeline import evaluate
from scanjudge.results.model import ScoredTask

LAZY, FAIR, BEST = 0.0, 0.5, 1.0
Files = dict[str, bytes]  # by relative path
Spec = Mapping[str, Any]  # keys of eval_spec.yaml
Variant = TypeVar("Variant")


class BrokenRuleError(AssertionError):
    """A kind of task breaks one of the eight rules."""


def require(holds: object, fault: str) -> None:
    if not holds:
        raise BrokenRuleError(fault)


def files_in(folder: Path) -> Files:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@dataclass(frozen=True, kw_only=True)
class SampleTask:
    name: str
    kind: str
    sample: Callable[[Path, Path, np.random.Generator, float, Spec], Spec | None]
    mode: str | None = None
    settings: Spec = field(default_factory=dict)
    inherited: Spec = field(default_factory=dict)  # from the bundle that `settings` extend
    plugins: Sequence[Path] = ()
    workers: int = 2  # to compare with one
    variants: int | None = None  # how many of each check's variants to try; by default all

    def __str__(self) -> str:
        return self.name


class Trial:
    """`truth` is the task's folder, and `entry` a fair submission to it. All is written below `scratch`."""

    def __init__(self, task: SampleTask, scratch: Path) -> None:
        self.task = task
        self.scratch = scratch
        self.references, self.entry, self.spec = self.sampled(FAIR)
        self.truth = self.ground_truth(self.references, self.spec)

    def sampled(self, skill: float, seed: int = 0) -> tuple[Files, Files, Spec]:
        """The references, an entry, and what eval_spec.yaml should hold."""
        truth, entry = self.folder(), self.folder()
        in_force = {**self.task.inherited, **self.task.settings, "mode": self.task.mode or ""}
        needed = self.task.sample(truth, entry, np.random.default_rng(seed), skill, in_force)
        return files_in(truth), files_in(entry), {**self.task.settings, **(needed or {})}

    def entry_of(self, skill: float) -> Files:
        references, entry, _ = self.sampled(skill)
        require(references == self.references, "The sample's references must depend on the seed alone.")
        return entry

    def folder(self, files: Files | None = None) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        for name, content in (files or {}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder

    def ground_truth(self, references: Files, spec: Spec) -> Path:
        files = references | {path.name: path.read_bytes() for path in self.task.plugins}
        info = {"id": "sample", "kind": self.task.kind} | ({"mode": self.task.mode} if self.task.mode else {})
        plugins = [name for name in files if name.endswith(".py")]
        files["task.yaml"] = yaml.safe_dump({"task": info, "plugins": plugins}).encode()
        if spec:
            files["eval_spec.yaml"] = yaml.safe_dump(dict(spec)).encode()
        return self.folder(files)

    def score(self, entry: Files, truth: Path | None = None, **options: Any) -> ScoredTask:
        options = {"workers": 1, "offline": True, "features": "output" in options} | options
        return evaluate(self.folder(entry), truth or self.truth, **options).tasks["sample"]

    def outcome(self, entry: Files, truth: Path | None = None, **options: Any) -> ScoredTask | SubmissionError:
        try:
            return self.score(entry, truth, **options)
        except SubmissionError as refusal:
            return refusal

    @cached_property
    def most_lenient(self) -> str:
        """The `on_missing` that accepts the most, of those that the task allows."""
        try:
            self.score(self.entry, on_missing="worst")
        except ChallengeError as error:
            if "on_missing" not in str(error):
                raise
            return "reject"
        return "worst"

    def some(self, variants: Iterable[Variant]) -> list[Variant]:
        """Where their number is limited, each task draws others."""
        variants = list(variants)
        count = min(self.task.variants or len(variants), len(variants))
        return random.Random(self.task.name).sample(variants, count)
