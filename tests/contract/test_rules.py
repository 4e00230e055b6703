"""The eight rules, over every kind, metric and bundle."""

from dataclasses import replace

import pytest
from sample_tasks import CLIP, KINDS, TASKS

from scanjudge.engine.registry import Registry
from scanjudge.testing import CHECKS, BrokenRuleError, Trial, checks


@pytest.mark.parametrize("task", TASKS, ids=str)
@pytest.mark.parametrize("check", CHECKS)
def test_rule(check, task, tmp_path):
    try:
        check(Trial(task, tmp_path))
    except BrokenRuleError as broken:
        # A bundle may keep its challenge's reward for a region that is empty on both sides, which favours a lazy
        # entry. It says so with `both_empty: perfect`, and must hold without that rule.
        if "lazy entry" not in str(broken) or task.inherited.get("both_empty") != "perfect":
            raise
        check(Trial(replace(task, settings={**task.settings, "both_empty": "skip"}), tmp_path))


@pytest.mark.parametrize("check", [checks.names_and_forms_change_nothing, checks.statistics_tell_the_truth])
def test_rule_with_clip(check, tmp_path):
    """The example's model knows nothing of these phantoms and prompts, so it cannot tell a lazy entry."""
    check(Trial(CLIP, tmp_path))


@pytest.mark.parametrize("kind", KINDS)
def test_every_registered_metric_is_sampled(kind, tmp_path):
    trials = [Trial(task, tmp_path) for task in (*TASKS, CLIP) if task.name.partition("-")[0] == kind]
    scored = {key.metric for trial in trials for key in trial.score(trial.entry).keys}
    assert scored == set(Registry.with_files().metrics(kind))
