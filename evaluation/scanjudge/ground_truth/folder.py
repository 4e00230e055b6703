"""One task's place in the ground truth, with its settings read but not yet interpreted."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from scanjudge.core.errors import Finding, MissingDataError, count, excerpt
from scanjudge.core.schema import validated
from scanjudge.ground_truth.bundles import TaskFiles
from scanjudge.ground_truth.layouts import DataRoot, Layout
from scanjudge.ground_truth.splits import read_splits, require_splits
from scanjudge.ground_truth.task_files import (
    MANIFEST_FILE,
    SPEC_FILE,
    CommonSpec,
    TaskInfo,
)
from scanjudge.io.source import Source

Spec = TypeVar("Spec", bound=CommonSpec)


@dataclass(frozen=True)
class TaskFolder:
    """`home` has the task files and `data` the references. They differ for a bundle or mounted volumes."""

    data: Path
    home: Path
    layout: Layout | None = None
    split: str = "test"
    allow_empty: bool = False  # the references will be mounted later
    reveal: bool = False  # only the organiser reads the errors
    initialising: bool = False  # `init` is about to write the task files
    assumed: dict[str, str | None] = field(default_factory=dict)  # for what task.yaml leaves open
    overrides: dict[str, Any] = field(default_factory=dict)  # options that replace settings

    @cached_property
    def files(self) -> TaskFiles:
        return TaskFiles.read(self.home)

    @cached_property
    def info(self) -> TaskInfo:
        info = self.files.info
        return info.model_copy(update={name: value for name, value in self.assumed.items() if not getattr(info, name)})

    @cached_property
    def id(self) -> str:
        return self.info.id or re.sub(r"[^\w .+-]", "_", self.home.resolve().name) or "task"

    @cached_property
    def raw_spec(self) -> dict[str, Any]:
        return self.files.spec()

    def spec(self, model: type[Spec]) -> Spec:
        return validated(model, {k: v for k, v in self.raw_spec.items() if k in model.model_fields}, SPEC_FILE)

    def common_rules(self, spec: CommonSpec) -> dict[str, Any]:
        shared = spec.model_dump(include={"on_missing", "hide_cases", "output_socket"})
        return {"id": self.id, "required": self.info.required, **shared}

    @cached_property
    def root(self) -> DataRoot:
        return DataRoot(self.data.absolute())

    @cached_property
    def listed_cases(self) -> list[str] | None:
        splits = read_splits(self.home, self.data) if self.split == "test" else require_splits(self.home, self.data)
        return None if splits is None else splits[self.split]

    @cached_property
    def references(self) -> dict[str, Source]:
        """Case id -> image, in case order: those of the manifest if there is one, else all."""
        listed = self.listed_cases
        names = self.root.labels(self.layout or self.root.detect(), listed)
        if listed is not None and self.root.images and (absent := sorted(set(listed) - set(names))):
            raise MissingDataError(
                f"Task {self.id}: the manifest lists {count(len(absent), 'case')} without a reference file"
                + (f": {excerpt(absent)}." if self.reveal else ". `scanjudge prepare` names them.")
            )
        return {case: Source(name, self.root.root / name) for case, name in names.items()}

    def unlisted(self) -> list[Finding]:
        """A notice if the folder holds references that the manifest has in neither split."""
        splits = read_splits(self.home, self.data)
        if splits is None:
            return []
        others = set(self.root.cases(self.layout or self.root.detect())).difference(*splits.values())
        cause = f"{count(len(others), 'reference')} in task {self.id} left out: not in {MANIFEST_FILE}"
        return [Finding("", cause, excerpt(sorted(others)) if self.reveal else "")] if others else []

    def require_cases(self, found: int) -> None:
        if not found and not self.allow_empty:
            raise MissingDataError(f"Task {self.id} has no ground-truth cases. Mount them, or check --ground-truth.")
