"""`./export.sh --check`: the image scores the challenge's own references, laid out as its platform would.

`rehearse` fills the platform's folders, the image runs on them, and `judge` reads what it wrote.
"""

from __future__ import annotations

import json
import math
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from scanjudge.core.errors import ChallengeError, count, excerpt
from scanjudge.engine.audit import write_perfect_submission
from scanjudge.organiser.shipping import drop_superseded, read_tasks
from scanjudge.platforms import Platform


def places(host: Platform) -> list[Path]:
    """The folders that the platform mounts."""
    ground_truth = host.mounted_ground_truth(host.input)
    return [host.input, host.output] if host.references else [host.input, host.output, ground_truth]


def rehearse(root: Path, what: str, host: Platform) -> None:
    """`what` is what the image keeps of the ground truth in `root`."""
    tasks = read_tasks(root)
    with TemporaryDirectory() as scratch:
        for loaded in tasks:
            # A lone task may be called ground-truth, and a submission's folder of that name is never read.
            files = Path(scratch, "submission", loaded.id if len(tasks) > 1 else "")
            write_perfect_submission(loaded, files)
            if not any(files.iterdir()):
                fault = f"task {loaded.id} has no references here to check it with"
                raise ChallengeError(f"The image was built, but {fault}.")
        host.deliver(Path(scratch, "submission"), [loaded.rules for loaded in tasks])
    if what == "settings":
        drop_superseded(tasks)
        shutil.copytree(root, host.mounted_ground_truth(host.input), dirs_exist_ok=True)
    host.output.chmod(host.output_mode)


def judge(root: Path, host: Platform) -> str:
    """Raises if a leaderboard column has no score. Otherwise says which keys fall short of their best value."""
    written = json.loads((host.output / host.score_file).read_text())
    scores = written["metrics"] if host.nested else written
    best: dict[str, float | None] = {}
    for loaded in read_tasks(root):
        of_metric = {metric.name: metric.best for metric in loaded.task.metrics}
        best |= {key.name: of_metric.get(key.metric) for key in loaded.keys}
    if lacking := [name for name in best if name not in scores]:
        raise ChallengeError(f"The image gave no score for the columns {excerpt(lacking)}.")
    short = [
        f"{name} is {scores[name]:g}, not {value:g}"
        for name, value in best.items()
        if value is not None and not math.isclose(scores[name], value, abs_tol=1e-3)
    ]
    verdict = f"The image works: it filled {count(len(best), 'column')} for {host.name}."
    if short:
        return f"{verdict} Make sure that the references should fall short of the best value: {excerpt(short)}."
    return f"{verdict} The references got the best value of every key that has one."
