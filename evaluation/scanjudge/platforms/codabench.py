"""Codabench, which pulls the image by name and takes the command and the ground truth as two zips.

Its worker gives the container an output folder that only root can write, so this one image is built to run
as root.
"""

import zipfile
from pathlib import Path
from typing import BinaryIO

from scanjudge.platforms.base import Platform, write_zip

_KEY_CHARACTERS = 36


class _Codabench(Platform):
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
