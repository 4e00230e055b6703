"""The eight rules, over every kind, metric and bundle."""

from dataclasses import replace

import pytest
from sample_tasks import CLIP, KINDS, TASKS

from scanjudge.engine.registry import Registry
from scanjudge.results.keys import ACROSS
from scanjudge.testing import CHECKS, BrokenRuleError, Trial, checks


@pytest.mark.parametrize("task", TASKS, ids=str)
@pytest.mark.parametrize("check", CHECKS)
def test_rule(check, task, tmp_path):
    try:
        check(Trial(task, tmp_path))
    except BrokenRuleError as broken:
        # A bundle may keep a rule of its challenge that favours a lazy entry, and must hold without that rule: the
        # reward for a region that is empty on both sides, or for being equally poor in every group.
        without = {"both_empty": "skip"} if task.inherited.get("both_empty") == "perfect" else {}
        if "Fairness" in (weighted := task.inherited.get("weighted_keys", {})):
            without["ranking"] = {"metrics": [key for key in weighted["Score"]["weights"] if key != "Fairness"]}
        if "lazy entry" not in str(broken) or not without:
            raise
        check(Trial(replace(task, settings={**task.settings, **without}), tmp_path))


@pytest.mark.parametrize("check", [checks.names_and_forms_change_nothing, checks.statistics_tell_the_truth])
def test_rule_with_clip(check, tmp_path):
    """The example's model knows nothing of these phantoms and prompts, so it cannot tell a lazy entry."""
    check(Trial(CLIP, tmp_path))


@pytest.mark.parametrize("kind", KINDS)
def test_every_registered_metric_is_sampled(kind, tmp_path):
    trials = [Trial(task, tmp_path) for task in (*TASKS, CLIP) if task.name.partition("-")[0] == kind]
    scored = {key.metric for trial in trials for key in trial.score(trial.entry).keys}
    assert scored - {ACROSS} == set(Registry.with_files().metrics(kind))
