"""Faults of the machine end promptly, with the right exit code, and leave nothing behind."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

import scanjudge
from scanjudge.execution import resources
from support import command, is_gone, run, save, toy_pair, wait_for, write_slow_cases


@pytest.fixture(scope="module")
def slow_cases(tmp_path_factory):
    return write_slow_cases(tmp_path_factory.mktemp("slow"), 40)


@pytest.mark.parametrize(
    ("victim", "number", "message"),
    [
        ("worker", signal.SIGKILL, "A worker died on c"),
        ("driver", signal.SIGTERM, "Stopped by SIGTERM"),
        ("driver", signal.SIGKILL, None),
    ],
)
def test_killed_processes(victim, number, message, slow_cases, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "scratch").mkdir()
    (tmp_path / "out/metrics.json").write_text("{}")
    arguments = command(
        "--input", slow_cases[1], "--ground-truth", slow_cases[0], "--output", tmp_path / "out", "--workers", 2
    )
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, text=True, env=os.environ | {"TMPDIR": str(tmp_path / "scratch")}
    ) as driver:
        workers = wait_for(lambda: len(found := psutil.Process(driver.pid).children()) == 2 and found)
        wait_for(lambda: workers[1].cpu_times().user > 0.5)
        (workers[1] if victim == "worker" else driver).send_signal(number)
        log = driver.communicate(timeout=60)[1]
    assert wait_for(lambda: all(is_gone(worker.pid) for worker in workers))
    assert not (tmp_path / "out/metrics.json").exists()
    assert "40/40" not in log
    if message:
        assert driver.returncode == 1
        assert log.splitlines()[-1].startswith(message)
        assert [path.name for path in (tmp_path / "out").iterdir()] == ["metrics.previous.json"]
        assert not list((tmp_path / "scratch").iterdir())


@pytest.fixture
def arguments(toy, tmp_path):
    save(toy[1] / "c1.mha", toy_pair()[1])
    (tmp_path / "out").mkdir()
    return ["--input", toy[1], "--ground-truth", toy[0], "--output", tmp_path / "out"]


def test_a_write_that_fails_midway(arguments, tmp_path):
    """A limit on file size stands in for a full disk here; the container tests fill a real one."""
    done = run(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)))
    assert done.returncode == 4
    assert "cannot be written" in done.stderr.splitlines()[-1]
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("folder", "mode", "message"),
    [("out", 0o555, "cannot be written as user id"), ("input", 0o000, "cannot be read as user id")],
)
def test_folders_without_permission(folder, mode, message, arguments, tmp_path):
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root ignores permissions, and setpriv is not there to drop that right")
    as_ordinary_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    (tmp_path / folder).chmod(mode)
    done = subprocess.run(as_ordinary_user + command(*arguments), capture_output=True, text=True, check=False)
    (tmp_path / folder).chmod(0o755)
    assert done.returncode == 4
    assert f"{tmp_path / folder} {message}" in done.stderr.splitlines()[-1]


def test_an_absent_input_is_not_an_empty_submission(toy):
    with pytest.raises(scanjudge.ChallengeError, match=r"input .*nowhere cannot be read"):
        scanjudge.evaluate(toy[1] / "nowhere", toy[0])


def test_a_failed_metric_fails_the_run(arguments, toy, tmp_path, monkeypatch):
    monkeypatch.setattr("scanjudge.metrics.surface.SurfaceDistances.hd95", lambda _: float("nan"))
    with pytest.raises(scanjudge.ScanjudgeError, match="HD95 could not be computed"):
        scanjudge.evaluate(toy[1], toy[0], output=tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/jobs/7",
            {"jobs/cpu.max": "250000 100000", "jobs/7/cpu.max": "max 100000", "jobs/7/memory.max": "900000000"},
        ),
        (
            "4:memory:/docker/7\n3:cpu,cpuacct:/docker/7",
            {
                "cpu/cpu.cfs_quota_us": "300000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "900000000",
            },
        ),
    ],
)
def test_cgroup_limits(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert (resources.usable_cpus(), resources.usable_memory()) == (3, 900_000_000)
    assert [resources.pool_size(size) for size in (10**6, 150 * 10**6, 10**9)] == [3, 2, 1]


def test_rlimit_data_bounds_the_pool():
    code = "from scanjudge.execution.resources import *; print(usable_memory(), pool_size(1 << 29))"
    limit = 1 << 30
    shown = subprocess.check_output(
        [sys.executable, "-c", code], preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    )
    assert shown.split() == [str(limit).encode(), b"1"]


def test_a_script_without_a_main_guard_can_use_the_pool(toy, tmp_path):
    for case in ("c1", "c2"):
        save(toy[0] / f"{case}.nii.gz", toy_pair()[0])
        save(toy[1] / f"{case}.mha", toy_pair()[1])
    (tmp_path / "evaluation.py").write_text(
        "import scanjudge\nprint(scanjudge.evaluate('input', 'truth', workers=2).metrics['Dice_ET'])"
    )
    assert subprocess.check_output([sys.executable, "evaluation.py"], cwd=tmp_path, text=True) == "0.1\n"


def test_a_terminal_gets_a_progress_bar(arguments, toy):
    for folder, voxels in zip(toy, toy_pair(), strict=True):  # one case gets no bar
        save(folder / "c2.mha", voxels)
    main, child = os.openpty()
    subprocess.run(
        command(*arguments), stderr=child, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}, check=True
    )
    os.close(child)
    written = b""
    with contextlib.suppress(OSError):  # a terminal's end
        while piece := os.read(main, 1 << 16):
            written += piece
    os.close(main)
    shown = written.decode()
    assert "\u2501" in shown
    assert "100%" in shown
