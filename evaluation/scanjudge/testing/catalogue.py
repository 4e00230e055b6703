"""The tasks to check: each registered kind with all its metrics, and each bundle."""

from __future__ import annotations

import pkgutil
from dataclasses import replace
from pathlib import Path

from scanjudge.core.errors import UsageError
from scanjudge.engine.registry import Registry, built_in_kinds
from scanjudge.execution.plugin_code import Plugin
from scanjudge.ground_truth.bundles import TaskFiles, find_bundle
from scanjudge.testing.trial import SampleTask


def kind_tasks(plugin: str | Path | None = None) -> list[SampleTask]:
    """One task for each kind that this file defines or, without a file, for each built-in kind."""
    if plugin is None:
        return [_built_in_task(name) for name in built_in_kinds()]
    file = Path(plugin)
    code = Plugin(file.name, file.read_bytes())
    registry = Registry.with_files([code])
    names = sorted(set(registry.kind_names()) - set(Registry.with_files().kind_names()))
    if not names or not hasattr(code.module(), "sample"):
        raise UsageError(f"{plugin} must define a kind of task and a function `sample`; see help(scanjudge.testing).")
    sample = code.module().sample
    return [
        SampleTask(
            name=name, kind=name, sample=sample, settings={"metrics": list(registry.metrics(name))}, plugins=[file]
        )
        for name in names
    ]


def _built_in_task(name: str) -> SampleTask:
    """A sample's `METRICS` has the names that its kind's settings take, if they are not the metrics' own."""
    module = pkgutil.resolve_name(f"scanjudge.kinds.{name}.sample")
    metrics = getattr(module, "METRICS", None) or Registry(()).metrics(name)
    return SampleTask(name=name, kind=name, sample=module.sample, settings={"metrics": list(metrics)})


def bundle_task(name: str) -> SampleTask:
    files = TaskFiles.read(find_bundle(name))
    task = _built_in_task(str(files.info.kind))
    return replace(task, name=name, mode=files.info.mode, settings={"extends": name}, inherited=files.spec())
