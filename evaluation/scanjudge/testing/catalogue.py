"""The tasks to check: each registered kind with all its metrics, and each bundle."""

from __future__ import annotations

import pkgutil
from dataclasses import replace
from pathlib import Path

from scanjudge.core.errors import UsageError
from scanjudge.execution.plugin_code import Plugin
from scanjudge.ground_truth.bundles import TaskFiles, find_bundle
from scanjudge.tasks.ct_generation.metrics import CHOICES
from scanjudge.tasks.registry import BUILT_IN, Registry
from scanjudge.testing.trial import SampleTask


def kind_tasks(plugin: str | Path | None = None) -> list[SampleTask]:
    """One task for each kind that this file defines or, without a file, for each built-in kind."""
    files = [Path(plugin)] if plugin else []
    plugins = [Plugin(file.name, file.read_bytes()) for file in files]
    registry = Registry.with_files(plugins)
    names = set(registry.kind_names()) - set(Registry.with_files().kind_names()) if plugin else BUILT_IN
    if not names or not all(hasattr(code.module(), "sample") for code in plugins):
        raise UsageError(f"{plugin} must define a kind of task and a function `sample`; see help(scanjudge.testing).")
    tasks = []
    for name in sorted(names):
        home = plugins[0].module() if plugin else pkgutil.resolve_name(f"scanjudge.tasks.{name}.sample")
        metrics = list(CHOICES if name == "ct_generation" else registry.metrics(name))
        settings = {"metrics": metrics} if "metrics" in registry.kind(name).spec.model_fields else {}
        tasks.append(SampleTask(name=name, kind=name, sample=home.sample, settings=settings, plugins=files))
    return tasks


def bundle_task(name: str) -> SampleTask:
    files = TaskFiles.read(find_bundle(name))
    (task,) = (task for task in kind_tasks() if task.kind == files.info.kind)
    return replace(task, name=name, mode=files.info.mode, settings={"extends": name}, inherited=files.spec())
