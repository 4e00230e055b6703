"""Runs inside a container, as root: what each platform does around an evaluation, with its own owners and modes.

The organiser's and the participant's files are in /uploads. Only the standard library is used.
"""

import json
import os
import resource
import subprocess
import sys
import tarfile
import uuid
import zipfile
from pathlib import Path
from shutil import copytree

UPLOADS = Path("/uploads")


def replace_with_link(folder, target):
    Path(folder).rmdir()
    Path(folder).symlink_to(target)


def grand_challenge(user, *entry_point):
    """Its launcher links /input, unpacks the ground truth for the image's user, and starts the image as that user."""
    uid, gid = map(int, user.split(":"))
    data = Path("/opt/ml/input/data")
    job, truth = data / f"{uuid.uuid4()}-input", data / "ground_truth"
    copytree(UPLOADS / "input", job)
    replace_with_link("/input", job)
    truth.mkdir()
    for folder in (truth, Path("/output")):
        folder.chmod(0o777)
    for archive in UPLOADS.glob("*-ground-truth.tar.gz"):
        with tarfile.open(archive) as tar:
            tar.extractall(truth)
        for path in truth.rglob("*"):
            os.chown(path, uid, gid)
    resource.setrlimit(resource.RLIMIT_DATA, (7 << 30, 7 << 30))
    subprocess.run(entry_point, user=uid, group=gid, extra_groups=[], stdout=sys.stderr, check=True)
    show("/output")


def forithmus(*entry_point):
    """The inputs are links to read-only buckets, the output is a link too, and the image's user is ignored."""
    for name in ("predictions", "ground_truth"):
        Path("/input", name).symlink_to(UPLOADS / name)
    Path("/disk").mkdir()
    replace_with_link("/output", "/disk")
    subprocess.run(entry_point, env=os.environ | {"HOME": "/root"}, stdout=sys.stderr, check=True)
    show("/output")


def codabench():
    """Its worker unpacks the three zips and makes the output folder. The image then starts in another container."""
    for ending, folder in (("submission", "input/res"), ("reference-data", "input/ref"), ("program", "program")):
        (archive,) = UPLOADS.glob(f"*{ending}.zip")
        zipfile.ZipFile(archive).extractall(Path("/app", folder))
    Path("/app/output").mkdir()


def show(folder):
    print(json.dumps({path.name: path.read_text() for path in Path(folder).iterdir()}))


if __name__ == "__main__":
    os.umask(0o022)
    globals()[sys.argv[1]](*sys.argv[2:])
