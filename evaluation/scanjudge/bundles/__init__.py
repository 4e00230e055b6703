"""Named challenges: a folder of task files each, with a plug-in for the challenge's own quirks."""

from scanjudge.ground_truth.task_files import find_bundle, list_benchmarks

__all__ = ["find_bundle", "list_benchmarks"]
