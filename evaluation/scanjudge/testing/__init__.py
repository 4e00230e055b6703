"""Checks of the eight rules that hold for every kind of task.

A kind supplies `sample(truth, entry, rng, skill, settings)`, which for a plug-in is a function in its file. It writes
references that depend on `rng` alone into the folder `truth`, and one acceptable submission into `entry`: empty or
constant at skill 0, fair at 0.5, and as good as can be at 1. The cases' names and grids must not depend on `rng`.
`settings` are the task's, with its `mode`. It may return settings that its files need, and write plug-ins to `truth`.

To run every check::

    scanjudge.testing.check_kind("my_kind.py")

Or, with a test for each rule::

    @pytest.mark.parametrize("task", testing.kind_tasks("my_kind.py"), ids=str)
    @pytest.mark.parametrize("check", testing.CHECKS)
    def test_rule(check, task, tmp_path):
        check(testing.Trial(task, tmp_path))
"""

import pkgutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from scanjudge.core.errors import UsageError
from scanjudge.engine.registry import Registry, built_in_kinds
from scanjudge.execution.jobs import Plugin
from scanjudge.ground_truth.task_files import TaskFiles, find_bundle
from scanjudge.testing.checks import CHECKS
from scanjudge.testing.trial import BrokenRuleError, SampleTask, Trial

__all__ = ["CHECKS", "BrokenRuleError", "SampleTask", "Trial", "bundle_task", "check_kind", "kind_tasks"]


def check_kind(plugin: str | Path) -> None:
    """Runs every check on the kinds that this file defines. Raises `BrokenRuleError` at the first that fails."""
    for task in kind_tasks(plugin):
        for check in CHECKS:
            with TemporaryDirectory() as scratch:
                check(Trial(task, Path(scratch)))


def kind_tasks(plugin: str | Path | None = None) -> list[SampleTask]:
    """One task for each kind that this file defines or, without a file, for each built-in kind."""
    if plugin is None:
        return [_built_in_task(name) for name in built_in_kinds()]
    file = Path(plugin)
    code = Plugin(file.name, file.read_bytes())
    registry = Registry.with_files([code])
    without_file = list(Registry.with_files().kinds())
    names = sorted(kind.name for kind in registry.kinds() if not any(kind is other for other in without_file))
    if not names or not hasattr(code.module(), "sample"):
        raise UsageError(f"{plugin} must define a kind of task and a function `sample`; see help(scanjudge.testing).")
    task = SampleTask(name="", kind="", sample=code.module().sample, plugins=[file])
    return [replace(task, name=name, kind=name, settings={"metrics": list(registry.metrics(name))}) for name in names]


def _built_in_task(name: str) -> SampleTask:
    """A sample's `METRICS` has the names that its kind's settings take, if they are not the metrics' own."""
    module = pkgutil.resolve_name(f"scanjudge.kinds.{name}.sample")
    metrics = getattr(module, "METRICS", None) or Registry(()).metrics(name)
    return SampleTask(name=name, kind=name, sample=module.sample, settings={"metrics": list(metrics)})


def bundle_task(name: str) -> SampleTask:
    files = TaskFiles.read(find_bundle(name))
    task = _built_in_task(str(files.info.kind))
    return replace(task, name=name, mode=files.info.mode, settings={"extends": name}, inherited=files.spec())
