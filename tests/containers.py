"""Building and running the image as a platform would."""

import json
import os
import shutil
import subprocess
import tarfile
import uuid
from pathlib import Path

import numpy as np

from scanjudge.tasks.challenge import load_task, task_folders
from scanjudge.tasks.medmnist_c.datasets import DATASETS
from scanjudge.tasks.medmnist_c.rules import case_name
from support import ROOT

ENGINE = os.environ.get("ENGINE", "docker")
CONFINED = ["--network", "none", "--cap-drop", "ALL", "--read-only", "--tmpfs", "/tmp:mode=1777", "--cpus", "2"]
CONFINED += ["--memory", "7g", "--ulimit", f"data={7 << 30}", "--shm-size", "128m", "--pids-limit", "256"]
CONFINED += ["--ulimit", "nofile=4096", "--ulimit", "nproc=4096"]  # any --ulimit replaces podman's configured ones
BUILD_FILES = ["Dockerfile", ".dockerignore", "pyproject.toml", "README.md", "LICENSE", "NOTICE", "export.sh"]


def engine(*arguments, check=True):
    done = subprocess.run([ENGINE, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert not (check and done.returncode), done.stdout[-3000:] + done.stderr[-3000:]
    return done


def checkout(folder, ground_truth=None):
    """A copy of what a build needs, with this ground truth or none."""
    for name in ("evaluation", "scripts"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in (*(ROOT / name for name in BUILD_FILES), *ROOT.glob("requirements*.txt")):
        shutil.copy(path, folder)
    for name in ("ground-truth", "weights"):
        (folder / name).mkdir()
        shutil.copy(ROOT / name / "README.md", folder / name)
    if ground_truth:
        shutil.copytree(ground_truth, folder / "ground-truth", dirs_exist_ok=True)
    return folder


def build(context, tag, **arguments):
    arguments |= {"BASE_IMAGE": os.environ["BASE_IMAGE"]} if os.environ.get("BASE_IMAGE") else {}
    options = [f"--build-arg={name}={value}" for name, value in arguments.items()]
    options += ["--format", "docker"] * ("podman" in ENGINE)
    return engine("build", "--platform", "linux/amd64", *options, "--tag", tag, context).stdout


def run_image(image, mounts, output, *command, output_at="/output", options=(), check=True):
    """`mounts` maps a path in the container to a folder, which is mounted read-only."""
    for folder in mounts.values():
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
    volumes = [f"--volume={folder}:{place}:ro" for place, folder in mounts.items()]
    if output:
        output.mkdir()
        output.chmod(0o777)
        volumes.append(f"--volume={output}:{output_at}")
    return engine("run", "--rm", *CONFINED, *volumes, *options, image, *command, check=check)


def assert_uploadable(archive):
    """Grand Challenge's checks on an uploaded image."""
    assert archive.name.endswith(".tar.gz")
    assert archive.stat().st_size <= 10 << 30
    with tarfile.open(archive, "r|gz") as tar:
        small = {m.name: tar.extractfile(m).read() for m in tar if m.isfile() and m.size < 1 << 18}
    (manifest,) = json.loads(small["manifest.json"])
    config = json.loads(small[manifest["Config"]])
    assert config["architecture"] == "amd64"
    assert config["config"]["User"].partition(":")[0] not in ("", "root", "0")


def perfect_submission(ground_truth, target):
    """The references as predictions. Returns the ids of the tasks that this covers."""
    covered = []
    for task in map(load_task, task_folders(ground_truth, allow_empty=True)):
        folder = target / task.rules.id
        folder.mkdir(parents=True)
        for case, file in getattr(task, "references", {}).items():
            shutil.copyfile(file.path, folder / f"{case}.nii")  # the content decides the format
        for name, labels in getattr(task, "labels", {}).items():
            scores = labels if DATASETS[name].multi_label else np.eye(DATASETS[name].classes)[labels[:, 0]]
            scores = 20.0 * scores - 10 if task.rules.logits else scores
            arrays = {"clean": scores} | dict.fromkeys(DATASETS[name].alexnet, np.tile(scores, (5, 1)))
            for seed in task.rules.seeds or [None]:
                np.savez_compressed(folder / case_name(name, seed), **arrays)
        covered += [task.rules.id] * any(folder.iterdir())
    return covered


def assert_perfect(details):
    best = dict.fromkeys(("dice", "iou", "nsd", "pq", "auc", "auc_corrupted"), 1) | {"clip_i2i": 100}
    best |= dict.fromkeys(("hd", "hd95", "assd", "fvd", "fid", "be", "rbe", "failed_cases"), 0)
    gaps = {
        key["name"]: abs(task["scores"][key["name"]] - best[key["metric"]])
        for task in details["tasks"].values()
        for key in task["keys"]
        if key["metric"] in best
    }
    assert max(gaps.values(), default=0) < 1e-3, gaps


def write_old_driver(folder):
    """A stand-in for NVIDIA's library, which says that it is for CUDA 12.2 and has one GPU."""
    source = """
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 12020; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }"""
    folder.mkdir(exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1", "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return folder


def image_input(name):
    return {"image": {"pk": str(uuid.uuid4()), "name": name}}


def write_jobs(folder, jobs):
    """Grand Challenge's input for an algorithm. A job is its inputs, and its outputs as relative path -> content."""

    def value(relative_path, **content):
        socket = {"slug": Path(relative_path).stem, "relative_path": relative_path}
        return {"socket": socket, "interface": socket, "value": None, "file": None, "image": None} | content

    index = []
    for inputs, outputs in jobs:
        pk = str(uuid.uuid4())
        for relative_path, content in outputs.items():
            path = folder / pk / "output" / relative_path
            if relative_path.startswith("images/"):
                path /= f"{uuid.uuid4()}.mha"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        given = [value("given", **content) for content in inputs]
        index.append({"pk": pk, "inputs": given, "outputs": list(map(value, outputs)), "status": "Succeeded"})
    (folder / "predictions.json").write_text(json.dumps(index))
    (folder / "inputs.json").write_text("[]")
    return folder
