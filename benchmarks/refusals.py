"""Time and memory until input past the default limits, or an unreachable scheduler, is refused."""

from __future__ import annotations

import socket
import struct
import tempfile
import zipfile
from pathlib import Path

from benchmarks.measure import command_usage, print_table
from support import GLIOMA, nifti, save, toy_pair, write_task, zip_folder


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, socket.socket() as reserved:
        root, image = Path(scratch), nifti(toy_pair()[1]).to_bytes()
        truth = write_task(root / "truth", "segmentation", **GLIOMA)
        save(truth / "c1.mha", toy_pair()[0])
        names = "An ordinary file, scored", "30,000³ voxels declared", "5 TB declared in a zip", "150,000 loose files"
        names += "350,000 zip members", "1,000,000 zip members", "200 nested folders"
        names += "5 TB declared in a zip in a zip", "30,000³ voxels declared in an .mhd"
        ordinary, huge, expanding, loose, many, more, deep, nested, detached = folders = [
            root / str(n) for n in range(len(names))
        ]
        for folder in folders:
            folder.mkdir()
        (ordinary / "c1.nii").write_bytes(image)
        (huge / "c1.nii").write_bytes(image[:42] + struct.pack("<3h", 30000, 30000, 30000) + image[48:])
        with zipfile.ZipFile(expanding / "s.zip", "w") as archive:
            archive.writestr("c1.nii", image)
            archive.filelist[0].file_size = 5 * 10**12
        for n in range(150_000):
            (loose / str(n)).touch()
        for folder, members in ((many, 350_000), (more, 1_000_000)):
            with zipfile.ZipFile(folder / "s.zip", "w") as archive:
                for n in range(members):
                    archive.writestr(f"{n:x}", b"")
        deep.joinpath(*"d" * 200).mkdir(parents=True)
        zip_folder(expanding, nested / "s.zip")
        fields = "NDims = 3\nDimSize = 30000 30000 30000\nElementType = MET_UCHAR\nElementDataFile = c1.raw\n"
        (detached / "c1.mhd").write_text(fields)
        (detached / "c1.raw").write_bytes(image)

        common = ["--ground-truth", truth, "--output", root / "output", "--input"]
        runs = {
            n: command_usage(*common, f, expect=0 if f == ordinary else 3) for n, f in zip(names, folders, strict=True)
        }
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        runs["No scheduler at the address"] = command_usage(*common, ordinary, "--scheduler", address, expect=4)
    print_table(
        ("Input", "Wall s", "Peak MB"), [(name, f"{u.wall_s:.1f}", f"{u.peak_mb:.0f}") for name, u in runs.items()]
    )


if __name__ == "__main__":
    main()
