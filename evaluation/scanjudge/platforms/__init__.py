"""Where each platform puts things. The organiser chooses one; nothing under /input ever does."""

import zipfile
from pathlib import Path
from typing import BinaryIO

from scanjudge.core.errors import UsageError, excerpt
from scanjudge.platforms.base import Platform, SizeLimit, write_zip
from scanjudge.platforms.grand_challenge import ALGORITHM, FILES

_KEY_CHARACTERS = 36

# It hosts VLM3D, mounts the predictions and the ground truth side by side, and runs as root.
FORITHMUS = Platform(
    "forithmus",
    predictions="predictions",
    references="ground_truth",
    nested=True,
    public_output=True,
    hidden_cases=True,
    key_path="$.metrics.{}",
    uploads={"ground-truth.zip": write_zip},
    image_limits=(SizeLimit(15 * 10**9, "the 15 GB that Forithmus states for participants' images"),),
)


class _Codabench(Platform):
    """It pulls the image by name. Only root can write to its output folder, so this one image runs as root."""

    def key_fault(self, key: str) -> str:
        return f"a column's key holds {_KEY_CHARACTERS} characters" if len(key) > _KEY_CHARACTERS else ""


def _write_scoring_program(_: Path, stream: BinaryIO) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("metadata.yaml", "command: scanjudge evaluate --platform codabench\n")


CODABENCH = _Codabench(
    "codabench",
    input=Path("/app/input"),
    output=Path("/app/output"),
    predictions="res",
    references="ref",
    score_file="scores.json",
    public_output=True,
    output_mode=0o755,
    public_image=True,
    uploads={"reference-data.zip": write_zip, "scoring-program.zip": _write_scoring_program},
)


PLATFORMS = {platform.name: platform for platform in (FILES, ALGORITHM, FORITHMUS, CODABENCH)}


def get_platform(name: str) -> Platform:
    if name not in PLATFORMS:
        raise UsageError(f"Unknown platform {name!r}; choose from {excerpt(PLATFORMS)}.")
    return PLATFORMS[name]
