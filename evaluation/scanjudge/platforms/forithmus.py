"""Forithmus, which hosts VLM3D. It mounts the predictions and the ground truth side by side, and runs as root."""

from scanjudge.platforms.base import Platform, SizeLimit, write_zip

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
