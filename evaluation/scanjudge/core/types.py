"""Aliases used across the package."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Record = dict[str, Any]  # JSON values and arrays: what a job returns and a store keeps
