"""The example challenge: synthetic, small, and of no medical meaning. scripts/make_example.py writes it."""

from pathlib import Path

GROUND_TRUTH = Path(__file__).with_name("ground-truth")
SUBMISSION = Path(__file__).with_name("submission")
EXPECTED = Path(__file__).with_name("expected_metrics.json")


def is_example(ground_truth: Path) -> bool:
    """Also true of a copy, such as the one in an image that was built from an empty ground-truth/."""
    return (ground_truth / ".example").exists()
