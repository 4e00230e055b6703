"""Options that several commands share. Each can also be set as SCANJUDGE_<OPTION>."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from scanjudge.core.limits import Limits


def as_keywords(options: Mapping[str, Any]) -> dict[str, Any]:
    """A command's options as its Python function takes them: under the same names, with the --max-* as `limits`."""
    keywords = dict(options)
    limits = {field.name: keywords.pop(field.name) for field in fields(Limits) if field.name in keywords}
    return keywords | {"limits": Limits(**limits)}


def option(name: str, help: str, *, switch: bool = False, **settings: Any) -> Any:
    flag = f"--{name}/--no-{name}" if switch else f"--{name}"
    variable = "SCANJUDGE_" + name.upper().replace("-", "_")
    return typer.Option(flag, help=help, envvar=variable, show_envvar=False, **settings)


GroundTruth = Annotated[
    Path | None, option("ground-truth", "References and task files. Default: the platform's.", readable=False)
]
Output = Annotated[Path, option("output", "Where results go.", readable=False)]
Benchmark = Annotated[str | None, option("benchmark", "A shipped bundle's name, or a folder with task.yaml.")]
Layout = Annotated[
    str | None,
    option(
        "layout",
        "brats, brats2021, kits, nnunet, decathlon, or a template of the references' paths such as 'masks/{case}_gt'. "
        "For predict, put the channels' templates before it, with commas. Default: what the ground truth follows.",
    ),
]
Split = Annotated[str, option("split", "Which of the manifest's splits: test or train.")]
Weights = Annotated[
    Path | None, option("weights", "Folder of weight files under their published names.", readable=False)
]
Offline = Annotated[bool, option("offline", "Never fetch weights.", switch=True)]
Cache = Annotated[Path | None, option("cache", "Keep finished cases here, and reuse them.", readable=False)]
Workers = Annotated[int | None, option("workers", "Local processes. Default: by CPUs, memory and GPUs.", min=1)]
Device = Annotated[str, option("device", "auto, cpu, cuda or cuda:N.")]
BatchSize = Annotated[int | None, option("batch-size", "Images per network call. Default: by device.", min=1)]
Scheduler = Annotated[str | None, option("scheduler", "Run on Dask: a scheduler's address or file.")]
Report = Annotated[bool, option("report", "Also write report.html, which shows ground truth.", switch=True)]
FollowLinks = Annotated[bool, option("follow-links", "Read links that lead out of a trusted input.", switch=True)]
MaxVoxels = Annotated[int, option("max-voxels", "Voxels in one image.", min=1, rich_help_panel="Limits")]
MaxFiles = Annotated[int, option("max-files", "Files in the submission.", min=1, rich_help_panel="Limits")]
MaxBytes = Annotated[int, option("max-bytes", "Expanded size of a zip.", min=1, rich_help_panel="Limits")]
MaxDepth = Annotated[int, option("max-depth", "Nested folders.", min=0, rich_help_panel="Limits")]
