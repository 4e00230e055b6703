"""Scores one folder of volumes against another, with no task files."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from scanjudge.core.errors import ChallengeError, GroundTruthError, UsageError
from scanjudge.ground_truth.layouts import TRAINING, DataRoot
from scanjudge.ground_truth.task_files import SPEC_FILE, TASK_FILE
from scanjudge.io.folders import write_json
from scanjudge.kinds.ct_generation.spec import COMPARISON, comparison_settings
from scanjudge.pipeline import PathLike, evaluate
from scanjudge.results.model import Result


def compare(
    real: PathLike,
    generated: PathLike,
    *,
    output: PathLike | None = None,
    training: PathLike | None = None,
    intensity: str | Sequence[float] = "hu",
    metric: str | Sequence[str] | None = None,
    backbone: str | None = None,
    settings: Mapping[str, Any] | None = None,
    features: bool = False,
    **options: Any,
) -> Result:
    """Score the volumes in `generated`, a folder or a zip, against the unrelated ones in the folder `real`.

    With `training`, a third folder, copies of its volumes are looked for. With `output`, the scores, the details and
    the report are written there. `metric` chooses among the scores, and `backbone` one network for them all.
    `settings` are keys of eval_spec.yaml, and `options` those of `evaluate`, such as `workers` and `device`.
    The result has every notice, also those that a challenge keeps from its participants.
    """
    _check_folders(Path(real), Path(generated), None if training is None else Path(training))
    given: dict[str, Any] = {"intensity": intensity, **(settings or {})}
    if metric:
        given["metrics"] = [metric] if isinstance(metric, str) else list(metric)
    if backbone:
        given |= {block: {**given.get(block, {}), "backbone": backbone} for block in ("fvd", "fid")}
    spec = comparison_settings(given, training is not None)
    with TemporaryDirectory() as scratch:
        home = Path(scratch)
        write_json(home / TASK_FILE, {"task": {"id": COMPARISON, "kind": "ct_generation"}})  # JSON is YAML
        write_json(home / SPEC_FILE, spec)
        if training is not None:
            (home / TRAINING).symlink_to(Path(training).resolve(), target_is_directory=True)
        options = {"report": output is not None, "follow_links": True, "features": features} | options
        try:
            return evaluate(generated, real, output=output, benchmark=home, trusted=True, **options)
        except GroundTruthError as error:
            raise ChallengeError(f"A real volume cannot be used: {error.finding}") from None


def _check_folders(real: Path, generated: Path, training: Path | None) -> None:
    """Each folder is read at any depth, so one inside another would count twice."""
    if not generated.exists():
        raise UsageError(f"{generated} does not exist.")
    folders = [real, training] if training else [real]
    for folder in folders:
        if not folder.is_dir() or not DataRoot(folder).images:
            raise UsageError(f"{folder} is no folder with volumes (.nii.gz, .nii, .mha or .nrrd).")
    for inner, outer in permutations([*folders, generated], 2):
        if outer.resolve() in inner.resolve().parents:
            raise UsageError(f"{inner} lies inside {outer}, whose volumes are read at any depth. Move it out.")
