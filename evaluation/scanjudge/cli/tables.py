"""Results as tables on stdout."""

from typing import TYPE_CHECKING

from scanjudge.core.console import print_table

if TYPE_CHECKING:
    from scanjudge.results.model import Result


def print_scores(result: "Result") -> None:
    rows = [
        (task.id, key.name, f"{task.scores[key.name]:.4f}", "higher" if key.higher_is_better else "lower")
        for task in result.tasks.values()
        for key in task.keys
    ]
    print_table(("task", "key", "score", "better"), rows, numeric=[2])
