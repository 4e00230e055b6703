"""Checks of the eight rules that hold for every kind of task.

A kind supplies `sample(truth, entry, rng, skill, settings)`, which for a plug-in is a function in its file. It writes
references that depend on `rng` alone into the folder `truth`, and one acceptable submission into `entry`: empty or
constant at skill 0, fair at 0.5, and as good as can be at 1. The cases' names and grids must not depend on `rng`.
`settings` are the task's, with its `mode`. It may return settings that its files need, and write plug-ins to `truth`.

    scanjudge.testing.check_kind("my_kind.py")

Or, with a test for each rule:

    @pytest.mark.parametrize("task", testing.kind_tasks("my_kind.py"), ids=str)
    @pytest.mark.parametrize("check", testing.CHECKS)
    def test_rule(check, task, tmp_path):
        check(testing.Trial(task, tmp_path))
"""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory

from scanjudge.testing.catalogue import bundle_task, kind_tasks
from scanjudge.testing.checks import CHECKS
from scanjudge.testing.trial import BrokenRuleError, SampleTask, Trial

__all__ = ["CHECKS", "BrokenRuleError", "SampleTask", "Trial", "bundle_task", "check_kind", "kind_tasks"]


def check_kind(plugin: str | Path) -> None:
    """Runs every check on the kinds that this file defines. Raises `BrokenRuleError` at the first that fails."""
    for task in kind_tasks(plugin):
        for check in CHECKS:
            with TemporaryDirectory() as scratch:
                check(Trial(task, Path(scratch)))
