"""CT generation on one 512x512x250 volume a protocol, against a checkout of release 663d5ec, on one thread.

python -m benchmarks.ct FOLDER RELEASE [fill] [speed] [networks] [memory] [official]

`fill` writes the volumes, seeded weights, exports and the release's prepared features to FOLDER, once: about ten CPU
minutes and 6 GB. By default `speed`, `networks` and `memory` then run, in about twelve minutes on two cores.
`official` compares vlm3d-2026 with a plain rendering of the official steps, and takes a further twenty.
"""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from scipy.ndimage import zoom

from benchmarks.measure import print_table
from phantoms import Findings, chest
from scanjudge.io.records import read_record
from support import ROOT, read_json, save, write_task

SHAPE, AFFINE = (512, 512, 250), np.diag([-0.75, -0.75, 1.3, 1])
RELEASED = ("standard", "vlm3d-2026")


@dataclass(frozen=True)
class Run:
    user_s: float
    system_s: float
    peak_gib: float  # of all its processes together

    @property
    def cpu_s(self) -> float:
        return self.user_s + self.system_s

    def __str__(self) -> str:
        return f"{self.cpu_s:.1f} ({self.system_s:.1f})"


@dataclass(frozen=True)
class Bench:
    """A Fréchet distance needs two cases, so each side has its volume twice, and the second comes from the cache."""

    folder: Path
    release: Path

    def command(self, checkout: Path, *arguments: object) -> Run:
        line = [sys.executable, "-m", "scanjudge", *map(str, arguments), "--weights", str(self.folder / "weights")]
        environment = os.environ | {"PYTHONPATH": str(checkout / "evaluation")}
        with tempfile.TemporaryFile("w+") as log:
            process, peak = psutil.Popen([*line, "--device", "cpu"], env=environment, stdout=log, stderr=log), 0
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(member.memory_info().rss for member in family))
                time.sleep(0.1)
            if ended[1]:
                log.seek(0)
                raise SystemExit(log.read())
        return Run(ended[2].ru_utime, ended[2].ru_stime, peak / 2**30)

    def task(self, name: str, volumes: tuple[str, str], **spec: object) -> Path:
        truth = write_task(self.folder / name, "ct_generation", {"id": "ct"}, **spec)
        for case, volume in zip("ab", volumes, strict=True):
            (truth / f"{case}.mha").unlink(missing_ok=True)
            (truth / f"{case}.mha").hardlink_to(self.folder / f"{volume}.mha")
        (truth / "prompts.csv").write_text("case,prompt\na,Clear lungs. Enlarged heart.\nb,Mass on the left.\n")
        return truth

    def fill(self) -> None:
        from stand_ins import write_checkpoint, write_default_weights

        if not (self.folder / "weights").exists():
            write_default_weights(self.folder / "weights")
        for network in ("ctnet", "ct_clip", "squeezenet1_1"):
            write_checkpoint(network, self.folder / "weights")
        if not (self.folder / "input").exists():
            rng = np.random.default_rng(0)
            for name in ("reference", "prediction"):  # with noise in the air too: only padding is constant
                hu = zoom(chest(Findings.draw(rng), rng), np.divide(SHAPE, (48, 48, 36)), order=0)
                save(self.folder / f"{name}.mha", hu + rng.integers(-20, 20, SHAPE, np.int16), AFFINE)
            (self.folder / "input").mkdir()
            for case in "ab":
                (self.folder / f"input/{case}.mha").hardlink_to(self.folder / "prediction.mha")
        for name in (*RELEASED, "quick"):
            truth = self.task(name, ("reference", "reference"), protocol=name)
            if name == "quick" or not (truth / "prepared.features").exists():
                options = "--ground-truth", truth, "--workers", 1, "--cache", self.folder / "cache"
                self.command(self.release if name in RELEASED else ROOT, "prepare", *options)
            for scan in truth.glob("*.mha"):  # so that a run fails unless it accepts the release's store
                scan.unlink()
            self.command(ROOT, "prepare", "--ground-truth", truth, "--workers", 1)  # exports

    def output(self, checkout: Path, name: str) -> Path:
        return self.folder / "output" / f"{name}-{'now' if checkout == ROOT else 'release'}"

    def scored(self, checkout: Path, name: str) -> Run:
        output = self.output(checkout, name)
        places = ["--input", self.folder / "input", "--ground-truth", self.folder / name, "--output", output / "result"]
        return self.command(checkout, "evaluate", *places, "--cache", output / "cache", "--workers", 1)

    def gaps(self, name: str) -> tuple[float, float]:
        """The largest relative gap to the release in a key, and in the features of a slice or a volume."""
        outputs = [self.output(checkout, name) for checkout in (self.release, ROOT)]
        then, now = (read_json(output / "result/details.json")["tasks"]["ct"]["scores"] for output in outputs)
        assert len(then) == 8 and set(then) == set(now)
        keys = [abs(now[key] - value) / (abs(value) or 1) for key, value in then.items()]
        then, now = (
            next(r for r in map(read_record, output.glob("cache/*/*.npz")) if "fvd" in r) for output in outputs
        )
        rows = [
            np.max(np.linalg.norm(now[part] - then[part], axis=-1) / np.linalg.norm(then[part], axis=-1))
            for part in ("fvd", "clip", "XY", "XZ", "YZ")
        ]
        return max(keys), max(rows)

    def speed(self) -> None:
        """The whole command, start-up and distances included."""
        shutil.rmtree(self.folder / "output", ignore_errors=True)
        rows, release_s = [], {}
        for name in (*RELEASED, "quick"):
            then = self.scored(self.release, name) if name in RELEASED else None
            now, fixed = self.scored(ROOT, name), self.scored(ROOT, name)  # the second is all from the cache
            release_s[name] = then.cpu_s if then else release_s["standard"]
            times = str(then or "`standard`'s"), str(now), f"{now.cpu_s / release_s[name]:.3f}", f"{fixed.cpu_s:.1f}"
            gaps = [f"{gap:.0e}" for gap in self.gaps(name)] if then else ["", ""]
            rows.append((name, *times, f"{now.peak_gib:.2f}", *gaps))
        header = "Release, CPU s (system)", "Now", "Ratio", "Of which once a run", "Peak GiB", "Key gap", "Feature gap"
        print_table(("Protocol", *header), rows)

    def networks(self) -> None:
        from benchmarks.ct_networks import print_networks

        print_networks(self.folder / "weights")

    def memory(self) -> None:
        """`prepare` on two volumes, with its prompts on torch. A stride saves time, but no memory."""
        rows = []
        for name in RELEASED:
            truth = self.task("memory", ("reference", "prediction"), protocol=name, fid={"slice_stride": 32})
            (truth / "prepared.features").unlink(missing_ok=True)
            rows.append(
                (name, f"{self.command(ROOT, 'prepare', '--ground-truth', truth, '--workers', 2).peak_gib:.2f}")
            )
        print_table(("Protocol", "Driver and two workers, peak GiB"), rows)

    def official(self) -> None:
        from benchmarks.ct_baseline import print_baseline

        shutil.rmtree(output := self.output(ROOT, "vlm3d-2026"), ignore_errors=True)
        run = self.scored(ROOT, "vlm3d-2026")
        ours = next(record for record in map(read_record, output.glob("cache/*/*.npz")) if "fvd" in record)
        print_baseline(self.folder, ours, run.cpu_s)


def main(folder: str, release: str, *parts: str) -> None:
    bench = Bench(Path(folder).resolve(), Path(release).resolve())
    os.environ["SCANJUDGE_HOME"] = str(bench.folder / "home")
    for part in parts or ("speed", "networks", "memory"):
        getattr(bench, part)()


if __name__ == "__main__":
    main(*sys.argv[1:])
