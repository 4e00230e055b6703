"""A ranking's files."""

from pathlib import Path

from scanjudge.io.folders import write_json
from scanjudge.pages.render import render
from scanjudge.ranking.model import Ranking
from scanjudge.results.folder import locked, staging, write_csv, writing_to


def write_ranking(folder: Path, ranking: Ranking) -> None:
    with locked(folder), staging(folder) as stage, writing_to(folder):
        render(stage / "ranking.html", "ranking.html", ranking=ranking)
        write_csv(stage / "ranking.csv", ranking.rows())
        for table in ranking.tables:
            write_csv(stage / f"{table.name}.csv", [table.columns, *table.rows])
        write_json(stage / "ranking.json", ranking.as_json())
