"""Each dataset's corruptions, and their parameters by severity. parameters.json carries the credit."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scanjudge.core.errors import UsageError, excerpt
from scanjudge.core.schema import did_you_mean

SIDE = 224  # the parameters are in pixels, and hold at this size only
Level = Mapping[str, Any]  # a corruption's keyword arguments

_PARAMETERS = json.loads(Path(__file__).with_name("parameters.json").read_bytes())
# Dataset -> corruption -> severities 1 to 5. The corruptions' order is that in which they draw from the streams.
LEVELS: dict[str, dict[str, list[Level]]] = _PARAMETERS["datasets"]
SIXTH_LEVELS: dict[str, dict[str, Level]] = _PARAMETERS["augmentation_last"]
COLOUR_DATASETS: list[str] = _PARAMETERS["colour_datasets"]


def dataset_name(given: object) -> str:
    name = str(given).lower()
    if name not in LEVELS:
        raise UsageError(f"Unknown dataset {given!r}{did_you_mean(name, LEVELS)}; there are {excerpt(LEVELS, 12)}.")
    return name
