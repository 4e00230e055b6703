"""`check`."""

from pathlib import Path
from typing import Annotated

import typer

import scanjudge
from scanjudge.cli import options as shared
from scanjudge.cli.options import option
from scanjudge.core.errors import UsageError, count
from scanjudge.core.limits import DEFAULT_LIMITS, Limits


def check(
    submission: Annotated[Path | None, typer.Argument(help="The same as --input.", readable=False)] = None,
    input: Annotated[Path | None, option("input", "The submission: a folder or a zip.", readable=False)] = None,
    manifest: Annotated[Path, option("manifest", "The organiser's manifest.json.")] = Path("manifest.json"),
    workers: shared.Workers = None,
    follow_links: shared.FollowLinks = False,
    max_voxels: shared.MaxVoxels = DEFAULT_LIMITS.max_voxels,
    max_files: shared.MaxFiles = DEFAULT_LIMITS.max_files,
    max_bytes: shared.MaxBytes = DEFAULT_LIMITS.max_bytes,
    max_depth: shared.MaxDepth = DEFAULT_LIMITS.max_depth,
) -> None:
    """Check a submission's format against the public manifest, without ground truth."""
    location = submission or input
    if location is None or not location.exists():
        raise UsageError("Name an existing folder or zip to check, as --input.")
    limits = Limits(max_voxels, max_files, max_bytes, max_depth)
    accepted = scanjudge.check(location, manifest, workers=workers, follow_links=follow_links, limits=limits)
    for task, cases in accepted.items():
        print(f"{task}: {count(cases, 'case')} acceptable")
