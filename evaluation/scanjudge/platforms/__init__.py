"""Where each platform puts things. The organiser chooses one; nothing under /input ever does."""

from scanjudge.core.errors import UsageError, excerpt
from scanjudge.platforms.base import BAKED_GROUND_TRUTH, UPLOADED_GROUND_TRUTH, Platform
from scanjudge.platforms.codabench import CODABENCH
from scanjudge.platforms.forithmus import FORITHMUS
from scanjudge.platforms.grand_challenge import ALGORITHM, FILES

__all__ = ["BAKED_GROUND_TRUTH", "PLATFORMS", "UPLOADED_GROUND_TRUTH", "Platform", "get_platform"]

PLATFORMS = {platform.name: platform for platform in (FILES, ALGORITHM, FORITHMUS, CODABENCH)}


def get_platform(name: str) -> Platform:
    if name not in PLATFORMS:
        raise UsageError(f"Unknown platform {name!r}; choose from {excerpt(PLATFORMS)}.")
    return PLATFORMS[name]
