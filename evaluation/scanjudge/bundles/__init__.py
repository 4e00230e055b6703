"""The task bundles that ship with the package: one folder of task files each."""

from __future__ import annotations

from pathlib import Path

from scanjudge.core.errors import UsageError, excerpt
from scanjudge.ground_truth.task_files import TASK_FILE
from scanjudge.io.folders import find_file

HOME = Path(__file__).parent


def list_benchmarks() -> list[str]:
    """The names of the shipped bundles."""
    return sorted(path.parent.name for path in HOME.glob(f"*/{TASK_FILE}"))


def find_bundle(name_or_folder: str | Path) -> Path:
    if isinstance(name_or_folder, str) and name_or_folder in list_benchmarks():
        return HOME / name_or_folder
    folder = Path(name_or_folder).absolute()
    if folder.is_dir() and find_file(folder, TASK_FILE):
        return folder
    raise UsageError(
        f"Unknown benchmark {str(name_or_folder)!r}. Give a folder with a {TASK_FILE}, "
        f"or one of: {excerpt(list_benchmarks())}."
    )
