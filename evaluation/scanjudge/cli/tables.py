"""Results as tables on stdout."""

from typing import Any

import scanjudge
from scanjudge.core.console import log, print_table


def print_scores(result: "scanjudge.Result") -> None:
    keys = [(task, key) for task in result.tasks.values() for key in task.keys]
    columns = ["task", "key", "score", "better"]
    rows = [
        [task.id, key.name, f"{task.scores[key.name]:.4f}", "higher" if key.higher_is_better else "lower"]
        for task, key in keys
    ]
    deviations = {name: sd for task in result.tasks.values() for name, sd in task.seed_sd.items()}
    if deviations:
        columns.insert(3, "SD over seeds")
        for row, (_, key) in zip(rows, keys, strict=True):
            row.insert(3, f"{deviations[key.name]:.4f}" if key.name in deviations else "")
    notes = [task.penalty_note(key) for task, key in keys]
    if any(notes) and not result.hides_cases:  # they tell in how many cases the references hold a region
        columns.append("note")
        rows = [[*row, note] for row, note in zip(rows, notes, strict=True)]
    print_table(columns, rows, numeric=[2, 3] if deviations else [2])


def print_ranking(ranking: dict[str, Any]) -> None:
    rows = [
        (
            str(e["rank"]),
            e["name"],
            f"{e['score']:.4f}",
            "{} to {}".format(*e["rank_interval"]) if e["rank_interval"] else "too few cases",
            "" if e["chance_first"] is None else f"{e['chance_first']:.0%}",
        )
        for e in ranking["entries"]
    ]
    print_table(("rank", "entry", ranking["score"], "95% rank interval", "chance first"), rows, numeric=[0, 2, 3, 4])
    for group in ranking["groups"]:
        print()
        standings = [(str(e["rank"]), e["name"], f"{e['score']:.4f}") for e in group["entries"]]
        print_table(("rank", f"{group['column']} {group['name']}", "score"), standings, numeric=[0, 2])
    for table in ranking["tables"]:
        print(f"\n{table['title']}")
        cells = [[_cell(value) for value in row] for row in table["rows"]]
        print_table(table["columns"], cells, numeric=range(1, len(table["columns"])))
    for notice in ranking["notices"]:
        log.warning("Notice: %s", notice)


def _cell(value: str | float | None) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else str(value)
