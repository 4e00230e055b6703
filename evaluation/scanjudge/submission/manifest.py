"""The participants' pack: the public half of every task, and instructions derived from it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from scanjudge.core.errors import MissingDataError
from scanjudge.core.schema import Format, settings_file, validated
from scanjudge.io.text import parse_json
from scanjudge.tasks.ct_generation.rules import CtRules
from scanjudge.tasks.medmnist_c.rules import MedMnistRules
from scanjudge.tasks.rules import ImageRules, Rules
from scanjudge.tasks.segmentation.rules import SegmentationRules

PACK, MANIFEST, INSTRUCTIONS = "participants", "manifest.json", "README.md"


class Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Format = 1
    tasks: Annotated[
        list[Annotated[SegmentationRules | CtRules | MedMnistRules, Field(discriminator="kind")]], Field(min_length=1)
    ]


def read_manifest(place: Path) -> Sequence[Rules]:
    """`place` is the manifest or a folder that holds it."""
    path = next((p for p in (place, place / MANIFEST, place / PACK / MANIFEST) if p.is_file()), None)
    if path is None:
        raise MissingDataError(f"No manifest was found at {place}. Pass the organiser's {MANIFEST} as --manifest.")
    with settings_file(path.name):
        return validated(Manifest, parse_json(path.read_bytes()), path.name).tasks


def instructions(rules: Sequence[Rules]) -> str:
    lines = [
        "# How to submit",
        "",
        "Put the files of every task in one zip. Folders inside it do not matter, unless two tasks have a case of the",
        "same name: then put each task's files in a folder named after the task. Before uploading, run",
        "",
        f"    scanjudge check --input submission.zip --manifest {MANIFEST}",
        "",
        "It applies the evaluator's own checks, without the ground truth.",
    ]
    for task in rules:
        lines += ["", f"## `{task.id}`" + ("" if task.required else " (optional)"), ""]
        lines += [f"- {line}" for line in task.instructions()]
        if isinstance(task, ImageRules):
            lines.append(f"- `{MANIFEST}` lists the cases.")
    return "\n".join(lines) + "\n"
