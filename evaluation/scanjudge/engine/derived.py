"""Checks the keys that a task makes of other keys, and gives their values."""

import math
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

import numpy as np

from scanjudge.contract.task import AnyTask
from scanjudge.core.errors import ChallengeError, Finding, count, excerpt
from scanjudge.core.schema import did_you_mean, respelt
from scanjudge.ground_truth.groups import GROUPS_FILE, Groups
from scanjudge.ground_truth.task_files import SPEC_FILE
from scanjudge.results.derived import GroupKey, Rule, WeightedKey
from scanjudge.results.keys import ACROSS, WEIGHTED, Key, require_distinct
from scanjudge.results.model import Group


def unknown_key(setting: str, name: str, names: Sequence[str], task: str) -> ChallengeError:
    return ChallengeError(
        f"{SPEC_FILE} of task {task}: {setting} names {name!r}, which is none of the task's keys"
        f"{did_you_mean(name, names)}. They are: {excerpt(names, 20)}."
    )


def derived_keys(
    task: AnyTask, keys: Sequence[Key], table: Groups, groups: Sequence[Group]
) -> tuple[list[Key], dict[str, Rule]]:
    """The keys in the order of the settings, and their rules in an order in which they can be computed."""
    where = f"{SPEC_FILE} of task {task.rules.id}"
    stated: list[tuple[str, Rule]] = list(task.spec.weighted_keys.items())
    for name, rule in task.spec.group_keys.items():
        stated += _on_groups(name, rule, task, table, groups).items()
    require_distinct([*keys, *(Key(name, True, WEIGHTED) for name, _ in stated)])
    names = [*(key.name for key in keys), *dict(stated)]
    rules = {name: rule.renamed(list(respelt(dict.fromkeys(rule.terms), names))) for name, rule in stated}
    for name, rule in rules.items():
        if unknown := sorted(set(rule.terms) - set(names)):
            raise unknown_key(_setting(name, rule), unknown[0], [each for each in names if each != name], task.rules.id)
    try:
        order = list(TopologicalSorter({name: rule.terms for name, rule in rules.items()}).static_order())
    except CycleError as error:
        raise ChallengeError(f"{where}: the key {error.args[1][0]} is made of itself.") from None

    rules = {name: rules[name] for name in order if name in rules}
    by_name = {key.name: key for key in keys}
    of_all_groups: set[str] = set()
    for name, rule in rules.items():
        if isinstance(rule, WeightedKey):
            by_name[name] = _weighted_key(name, rule, by_name, where)
        elif rule.key in of_all_groups or "." in name:
            raise ChallengeError(
                f"{where}: group_keys.{name} needs a name without a dot, and a key that one group has."
            )
        else:
            by_name[name] = Key(name, by_name[rule.key].higher_is_better and not rule.is_spread, ACROSS)
        if isinstance(rule, GroupKey) or of_all_groups.intersection(rule.terms):
            of_all_groups.add(name)
    return [by_name[name] for name, _ in stated], rules


def _setting(name: str, rule: Rule) -> str:
    return f"weighted_keys.{name}" if isinstance(rule, WeightedKey) else f"group_keys.{name}"


def _weighted_key(name: str, rule: WeightedKey, by_name: Mapping[str, Key], where: str) -> Key:
    rises_with_merit = {weight * by_name[key].sign > 0 for key, weight in rule.weights.items() if weight}
    if len(rises_with_merit) != 1 or "." in name:
        raise ChallengeError(
            f"{where}: weighted_keys.{name} needs a name without a dot, and weights that agree on "
            "which way is better. Where higher and lower keys are mixed, give one sort negative weights."
        )
    return Key(name, rises_with_merit.pop(), WEIGHTED)


def _on_groups(name: str, rule: GroupKey, task: AnyTask, table: Groups, groups: Sequence[Group]) -> dict[str, GroupKey]:
    """With its column spelt as in groups.csv. `take: each` gives a rule for each group."""
    where = f"{SPEC_FILE} of task {task.rules.id}: group_keys.{name}"
    if rule.is_spread and task.rules.on_missing == "worst":
        raise ChallengeError(
            f"{where} would improve if cases of the best group failed, so on_missing cannot be worst. "
            "Set `on_missing: reject`, or take the worst group instead."
        )
    if task.rules.cases or task.references:  # otherwise groups.csv may be mounted later, with the references
        column = table.column(rule.over)
        present = [group.name for group in groups if group.column == column]
        if column is None or not present:
            raise ChallengeError(
                f"{where} needs a {GROUPS_FILE} beside the references, with the columns `case` and `{rule.over}`"
                f"{did_you_mean(rule.over, table.columns) if column is None else ', and a group in that'}."
            )
        known = {group.casefold() for group in table.columns[column]}
        if unknown := [group for group in rule.groups or () if group.casefold() not in known]:
            raise ChallengeError(f"{where} lists {unknown[0]!r}, which is no group of {column} in {GROUPS_FILE}.")
        rule = rule.model_copy(update={"over": column})
        chosen = [group for group in present if rule.includes(column, group)]
    else:
        chosen = rule.groups or []
    if rule.take != "each":
        return {name: rule}
    key = Key(name, True, ACROSS)
    require_distinct(map(key.of_part, chosen))
    return {key.of_part(group).name: rule.model_copy(update={"groups": [group]}) for group in chosen}


def with_derived(
    scores: Mapping[str, float], rules: Mapping[str, Rule], keys: Sequence[Key], groups: Sequence[Group] = ()
) -> dict[str, float]:
    """Without whatever is undefined."""
    defined = {name: value for name, value in scores.items() if math.isfinite(value)}
    for name, rule in rules.items():
        if not defined.keys() >= set(rule.terms):
            continue
        if isinstance(rule, WeightedKey):
            total = rule.offset + math.fsum(weight * defined[key] for key, weight in rule.weights.items())
            defined[name] = float(rule.limited(total))
            continue
        of_groups = [
            group.scores.get(rule.key, rule.if_undefined) for group in groups if rule.includes(group.column, group.name)
        ]
        if values := [value for value in of_groups if value is not None]:
            higher_is_better = next(key.higher_is_better for key in keys if key.name == rule.key)
            defined[name] = float(rule.summary(np.array(values), higher_is_better))
    return defined


def left_out_groups(rules: Mapping[str, GroupKey], groups: Sequence[Group]) -> list[Finding]:
    """A notice for each key across groups that rests on only some of them."""
    notices = []
    for name, rule in rules.items():
        included = [group for group in groups if rule.includes(group.column, group.name)]
        lacking = [group.name for group in included if rule.key not in group.scores]
        if lacking and rule.if_undefined is None:
            cause = f"{name} leaves out {count(len(lacking), 'group')} in which {rule.key} is undefined"
            fix = "To count such a group, set `if_undefined` for that key."
            notices.append(Finding.general(cause, excerpt(lacking), fix))
    return notices
