"""Mutates valid submissions and requires a score or a refusal for each: no other exception, warning or hang.

python tests/fuzz.py [RUNS] [SEED]     under a cap of 2 GiB, and of 10 seconds a run
"""

import gzip
import json
import logging
import random
import re
import resource
import signal
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import nibabel as nib
import nrrd
import numpy as np
import tifffile
from PIL import Image
from pydicom import uid

import dicom_writers
import image_writers
import medmnist_fixtures
import scanjudge
from support import GLIOMA, TOY_AFFINE, nifti, save, toy_pair, write_algorithm_jobs, write_task, zip_folder

WORDS = [
    b"0",
    b"-1",
    b"1",
    b"2",
    b"4",
    b"nan",
    b"inf",
    b"1e308",
    b"1e-320",
    b"9" * 30,
    b"9" * 5000,
    b"",
    b"..",
    b"/",
    b"\\u0000",
]
WORDS += [
    b"none",
    b"null",
    b"True",
    b"[]",
    b"{}",
    b"[" * 5000,
    b'"',
    b"\n",
    b";",
    b",",
    b"(",
    b"\xff\xfe",
    b"LIST",
    b"O",
    b"\\ud800",
]
BYTES = [
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\xff\x7f",
    b"\0\x80",
    b"\0\0\xc0\x7f",
    b"\0\0\x80\x7f",
    b"\xff\xff\x7f\x7f",
    b"\x01\0",
]


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        # Headers lie at the start of an image and at the end of a zip.
        low, high = rng.choice([(0, 400), (0, 800), (0, 130), (len(data) - 130, len(data)), (0, len(data))])
        at, kind = rng.randint(max(low, 0), max(min(high, len(data)), 0)), rng.randrange(12)
        if kind < 3:
            data[at : at + 1] = bytes([rng.randrange(256)])
        elif kind < 6:
            value = rng.choice(BYTES)
            data[at & ~1 : (at & ~1) + len(value)] = value
        elif kind < 10 and (word := re.compile(rb"[\w.+-]+").search(data, at)):
            data[word.start() : word.end()] = rng.choice(WORDS)
        elif kind == 10:
            data[at:at] = data[max(at - rng.randrange(60), 0) : at]
        else:
            del data[at : rng.choice([at + rng.randrange(1, 9), len(data)])]
    return bytes(data)


def write_slicer_layers(path, labels):
    fields = {
        "space": "RAS",
        "space directions": np.vstack([[np.nan] * 3, TOY_AFFINE[:3, :3]]),
        "space origin": (TOY_AFFINE @ (6, 5, 4, 1))[:3],
        "kinds": ["list", "domain", "domain", "domain"],
        "Segmentation_ReferenceImageExtentOffset": "6 5 4",
        "Segmentation_ConversionParameters": "Reference image geometry|"
        + ";".join(map(str, [*TOY_AFFINE.ravel(), 0, 23, 0, 19, 0, 11])),
        "Segment0_Name": "edema",
        "Segment0_LabelValue": "2",
        "Segment1_LabelValue": "3",
    }
    part = labels[6:22, 5:18, 4:11]
    nrrd.write(str(path), np.stack([part * (part < 3), part * (part == 3)]), fields)


def targets(root):
    """Name -> the file to mutate, what to do to its bytes afterwards, and the arguments of `evaluate`."""
    reference, prediction = toy_pair()
    volumes, pictures = (write_task(root / name, "segmentation", **GLIOMA) for name in ("volumes", "pictures"))
    save(volumes / "c1.mha", reference)
    Image.fromarray(reference[:, :, 5]).save(pictures / "c1.png")
    found = {}

    def add(name, file, truth, after=bytes, **options):
        found[name] = file, after, {"input": root / name, "ground_truth": truth, **options}
        file.parent.mkdir(exist_ok=True)
        return file

    for name, compress in (("nii", 0), ("nii.gz", 1), ("mha", 0), ("z.mha", 1), ("nrrd", 0), ("z.nrrd", 1)):
        save(add(name, root / name / f"c1.{name.removeprefix('z.')}", volumes), prediction, compress=bool(compress))
    add("in gzip", root / "in gzip/c1.nii.gz", volumes, gzip.compress).write_bytes(
        nifti(prediction.astype("f4")).to_bytes()
    )
    nib.save(nifti(prediction, kind=nib.Nifti2Image), add("nifti2", root / "nifti2/c1.nii", volumes))
    Image.fromarray(prediction[:, :, 5]).save(add("png", root / "png/c1.png", pictures))
    tifffile.imwrite(add("tif", root / "tif/c1.tif", pictures), prediction[:, :, 5], compression="zlib")
    for compression in ("lzw", "zstd"):
        file = add(compression, root / compression / "c1.tif", pictures)
        tifffile.imwrite(file, prediction[:, :, 5], compression=compression, tile=(16, 16), predictor=True)
    Image.fromarray(prediction[:, :, 5]).convert("RGBA").save(add("png rgba", root / "png rgba/c1.png", pictures))
    for form in ("mhd", "zipped mhd", "nhdr", "zipped nhdr", "hdr", "ascii nrrd", "mgz"):
        add(
            f"header of {form}",
            image_writers.write(root / f"header of {form}/c1", form, prediction, TOY_AFFINE),
            volumes,
        )
    for form, data_file in (("zipped mhd", "c1.zraw"), ("zipped nhdr", "c1.raw.gz")):
        image_writers.write(root / f"{form}/c1", form, prediction, TOY_AFFINE)
        add(form, root / form / data_file, volumes)
    add("mgh", root / "mgh/c1.mgh", volumes).write_bytes(nib.MGHImage(prediction, TOY_AFFINE).to_bytes())
    resampling = write_task(root / "resampling", "segmentation", **GLIOMA, geometry="resample")
    save(resampling / "c1.mha", reference)
    save(add("resampled", root / "resampled/c1.nii", resampling), prediction[:-1])
    write_slicer_layers(add("slicer", root / "slicer/c1.seg.nrrd", volumes), prediction)
    masks = {name: prediction == label for label, name in GLIOMA["label_space"].items() if label}
    dicom_writers.write_rtstruct(add("rtstruct", root / "rtstruct/c1.dcm", volumes), masks, TOY_AFFINE)
    dicom_writers.write_seg(add("seg", root / "seg/c1.dcm", volumes), masks, TOY_AFFINE)
    for name, syntax in (("seg rle", uid.RLELossless), ("seg jpeg", uid.JPEGLSLossless)):
        file = add(name, root / name / "c1.dcm", volumes)
        dicom_writers.write_seg(file, masks, TOY_AFFINE, kind="LABELMAP", transfer_syntax_uid=syntax)
    for method in (0, 8, 12, 14):
        zip_folder(root / "nii", add(f"zip{method}", root / f"zip{method}/s.zip", volumes), method, "run/")
    zip_folder(
        root / "nii",
        add("zip9", root / "zip9/s.zip", volumes, lambda d: d.replace(b"\x14\0\0\0\x08\0", b"\x14\0\0\0\x09\0")),
    )
    zip_folder(root / "zip8", add("zip in zip", root / "zip in zip/s.zip", volumes), 0)
    write_algorithm_jobs(root / "jobs", root / "mha")
    add("jobs", root / "jobs/predictions.json", volumes, platform="grand-challenge-algorithm")

    arrays = medmnist_fixtures.predictions("breastmnist", 0)
    for name in ("csv", "npy"):
        medmnist_fixtures.write(root / "labels", root / name, ["breastmnist"], [0])
    add("npy", root / "npy/seed0/breastmnist/clean.npy", root / "labels")
    (root / "csv/seed0/breastmnist/clean.npy").unlink()
    table = "".join(f"{n},{a:.3f},{b:.3f}\n" for n, (a, b) in enumerate(arrays["clean"]))
    add("csv", root / "csv/seed0/breastmnist/clean.csv", root / "labels").write_text("index,p0,p1\n" + table)
    np.savez(add("npz", root / "npz/breastmnist.npz", root / "labels"), **arrays)
    return found


def hang(*_):
    raise SystemExit("a run took over 10 seconds")


def fuzz(runs, seed):
    outcomes, slowest = Counter(), 0.0
    with tempfile.TemporaryDirectory() as root:
        found = targets(Path(root))
        clean = {name: file.read_bytes() for name, (file, _, _) in found.items()}
        expected = {name: scanjudge.evaluate(**options).scores for name, (_, _, options) in found.items()}
        signal.signal(signal.SIGALRM, hang)
        for n in range(runs):
            name = list(found)[n % len(found)]
            file, after, options = found[name]
            file.write_bytes(after(mutate(clean[name], random.Random(f"{seed}/{n}"))))
            start = time.monotonic()
            signal.alarm(10)
            try:
                with warnings.catch_warnings(action="error"):
                    result = scanjudge.evaluate(**options)
                json.dumps(result.details, allow_nan=False)
                # Where a checksum covers the voxels, whatever is accepted must score as the original does.
                assert result.scores == expected[name] or not name.startswith(("zip", "nii.gz", "npz", "png"))
                outcomes["scored"] += 1
            except scanjudge.SubmissionError as refusal:
                str(refusal).encode()
                outcomes["refused"] += 1
            except Exception as error:
                outcomes["crashed"] += 1
                logging.getLogger("fuzz").exception("run %d on %s: %r", n, name, error)
            signal.alarm(0)
            slowest = max(slowest, time.monotonic() - start)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return {name: outcomes[name] for name in ("scored", "refused", "crashed")} | {
        "slowest_s": round(slowest, 2),
        "peak_mb": peak_mb,
    }


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    logging.getLogger("scanjudge").setLevel(logging.ERROR)
    summary = fuzz(int(sys.argv[1]) if sys.argv[1:] else 20_000, int(sys.argv[2]) if sys.argv[2:] else 0)
    print(json.dumps(summary))
    sys.exit(bool(summary["crashed"]))
