"""Time and memory against the number of cases and of workers, locally and on Dask."""

from __future__ import annotations

import tempfile
from pathlib import Path

from distributed import Client, LocalCluster

from benchmarks.cases import Case, large_ct
from benchmarks.measure import command_usage, print_table
from support import GLIOMA, save, toy_pair, write_task


def copies(case: Case, number: int, folder: Path) -> list[object]:
    """The arguments that score `number` copies of the case."""
    case.copies(number, folder)
    return ["--input", folder / "input", "--ground-truth", folder / "truth", "--output", folder / "output"]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        ct = large_ct(root)
        sets = {number: copies(ct, number, root / str(number)) for number in (1, 20, 200)}
        command_usage(*sets[1])  # compiles the kernels, if nothing has yet
        settings = (1, 1), (20, 1), (200, 1), (200, 2)
        rounds = [[command_usage(*sets[n], "--workers", workers) for n, workers in settings] for _ in range(3)]
        runs = {setting: sorted(usages)[1] for setting, *usages in zip(settings, *rounds, strict=True)}  # the median
        rows = [(n, workers, f"{usage.wall_s:.1f}", f"{usage.peak_mb:.0f}") for (n, workers), usage in runs.items()]
        print_table(("CT cases, 512x512x150", "Workers", "Wall s", "Peak MB of a process"), rows)
        print(f"\nTwo local workers: {runs[200, 1].wall_s / runs[200, 2].wall_s:.2f}x", flush=True)

        truth = write_task(root / "toy/truth", "segmentation", **GLIOMA)
        toy = Case("toy", save(truth / "case.nii.gz", toy_pair()[0]), save(root / "toy/case.nii.gz", toy_pair()[1]), {})
        ct.configure(metrics=["dice", "hd95", "assd"])
        heavy, wall_s = copies(ct, 120, root / "heavy"), {}
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "local_directory": scratch}
        with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
            on_dask = ["--scheduler", cluster.scheduler_address]
            for workers in (1, 2):
                cluster.scale(workers)
                client.wait_for_workers(workers)
                command_usage(*sets[20], *on_dask)  # each worker imports what it needs
                wall_s[workers] = command_usage(*heavy, *on_dask).wall_s
            print_table(
                ("Dask workers, 120 CT cases with ASSD", "Wall s"), [(n, f"{s:.1f}") for n, s in wall_s.items()]
            )
            print(f"\nTwo Dask workers: {wall_s[1] / wall_s[2]:.2f}x")
            small = {n: command_usage(*copies(toy, n, root / f"toy{n}"), *on_dask) for n in (300, 3000)}
        print_table(
            ("Small cases on Dask", "Wall s", "Driver's peak MB"),
            [(n, f"{u.wall_s:.1f}", f"{u.peak_mb:.0f}") for n, u in small.items()],
        )


if __name__ == "__main__":
    main()
