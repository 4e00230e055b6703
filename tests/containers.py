"""Building and running the image as a platform would."""

import json
import os
import shutil
import subprocess
import tarfile
import uuid
import zipfile
from pathlib import Path

import pytest
import yaml

from support import ROOT, zip_folder

ENGINE = os.environ.get("ENGINE", "docker")
SMALL_MACHINE = ["--network", "none", "--tmpfs", "/tmp:mode=1777", "--cpus", "2", "--memory", "7g"]
SMALL_MACHINE += ["--ulimit", f"data={7 << 30}", "--shm-size", "64m", "--pids-limit", "256"]
SMALL_MACHINE += ["--ulimit", "nofile=4096", "--ulimit", "nproc=4096"]  # any --ulimit replaces podman's configured ones
CONFINED = [*SMALL_MACHINE, "--cap-drop", "ALL", "--read-only"]
CHECKOUT_FILES = [
    "Dockerfile",
    ".dockerignore",
    "pyproject.toml",
    "README.md",
    "LICENSE",
    "NOTICE",
    "export.sh",
    "run.sh",
]
# These tests run one after another, so that torch is installed once. The others run beside them.
builds_with_torch = pytest.mark.xdist_group("torch")


def engine(*arguments, check=True):
    done = subprocess.run([ENGINE, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert not (check and done.returncode), done.stdout[-3000:] + done.stderr[-3000:]
    return done


def checkout(folder, ground_truth=None):
    """A copy of what a build needs, with this ground truth or none."""
    for name in ("evaluation", "scripts"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in (*(ROOT / name for name in CHECKOUT_FILES), *ROOT.glob("requirements*.txt")):
        shutil.copy(path, folder)
    for name in ("ground-truth", "weights"):
        (folder / name).mkdir()
        shutil.copy(ROOT / name / "README.md", folder / name)
    if ground_truth:
        shutil.copytree(ground_truth, folder / "ground-truth", dirs_exist_ok=True)
    return folder


def build(context, tag, **arguments):
    if os.environ.get("BASE_IMAGE"):
        arguments["BASE_IMAGE"] = os.environ["BASE_IMAGE"]
    options = [f"--build-arg={name}={value}" for name, value in arguments.items()]
    if "podman" in ENGINE:
        options += ["--format", "docker"]
    return engine("build", "--platform", "linux/amd64", *options, "--tag", tag, context).stdout


def export(context, *options, check=True):
    done = subprocess.run([context / "export.sh", *options], capture_output=True, text=True, check=False)
    assert not (check and done.returncode), done.stderr[-3000:]
    return done


def run_image(image, mounts, output, *command, options=(), check=True):
    """As the README runs it, but confined. `mounts` maps a path in the container to a folder, mounted read-only."""
    for folder in mounts.values():
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
    volumes = [f"--volume={folder}:{place}:ro" for place, folder in mounts.items()]
    if output:
        output.mkdir()
        output.chmod(0o777)
        volumes.append(f"--volume={output}:/output")
    return engine("run", "--rm", *CONFINED, *volumes, *options, image, *command, check=check)


def run_on_platform(platform, image, stem, files, scratch):
    """Gives the platform the exported files that start with `stem`, and a submission. Returns its output's files."""
    uploads = scratch / "uploads"
    uploads.mkdir(parents=True)
    shutil.copy(ROOT / "tests/launcher.py", uploads)
    config = json.loads(engine("inspect", image).stdout)[0]["Config"]

    def launch(*arguments, options=()):
        as_root = ["--user", "0:0", f"--volume={uploads}:/uploads:ro", "--entrypoint", "python"]
        return engine(
            "run", "--rm", *SMALL_MACHINE, *as_root, *options, image, "/uploads/launcher.py", *arguments
        ).stdout

    if platform == "forithmus":
        shutil.copytree(files, uploads / "predictions")
        zipfile.ZipFile(f"{stem}-ground-truth.zip").extractall(uploads / "ground_truth")
        return json.loads(launch("forithmus", *config["Entrypoint"]))
    if platform == "codabench":
        zip_folder(files, uploads / "submission.zip", prefix="my results/")
        shutil.copy(f"{stem}-reference-data.zip", uploads)
        program = shutil.copy(f"{stem}-scoring-program.zip", uploads)
        command = yaml.safe_load(zipfile.ZipFile(program).read("metadata.yaml"))["command"]
        volume = f"scanjudge-test-{uuid.uuid4()}"
        mount = [f"--volume={volume}:/app"]
        try:
            launch("codabench", options=mount)
            engine("run", "--rm", *CONFINED, *mount, "--workdir", "/app/program", image, *command.split())
            return json.loads(launch("show", "/app/output", options=mount))
        finally:
            engine("volume", "rm", "--force", volume)
    if platform == "files":  # with the image's own ground truth
        shutil.copytree(files, uploads / "input")
        (uploads / "input/inputs.json").write_text("[]")
    else:
        jobs = [([image_input(f"{f.stem}.nii.gz")], {"images/mask": f.read_bytes()}) for f in files.glob("*.mha")]
        write_jobs(uploads / "input", jobs)
        shutil.copy(f"{stem}-ground-truth.tar.gz", uploads)
    return json.loads(launch("grand_challenge", config["User"], *config["Entrypoint"]))


def archived_config(archive):
    """The settings of the one image in an archive, after Grand Challenge's checks on the file."""
    assert archive.name.endswith(".tar.gz")
    with tarfile.open(archive, "r|gz") as tar:
        small = {m.name: tar.extractfile(m).read() for m in tar if m.isfile() and m.size < 1 << 18}
    (manifest,) = json.loads(small["manifest.json"])
    config = json.loads(small[manifest["Config"]])
    assert config["architecture"] == "amd64"
    return config["config"]


def write_wheel(folder, name, code):
    """A package that no index has. It depends on scanjudge, and is a plug-in by its entry point."""
    info = f"{name}-1.0.dist-info"
    with zipfile.ZipFile(folder / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", code)
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\nRequires-Dist: scanjudge\n"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/entry_points.txt", f"[scanjudge]\n{name} = {name}\n")
        wheel.writestr(f"{info}/RECORD", "")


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
