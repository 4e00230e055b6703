"""A real `dask scheduler` and two `dask worker` processes on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, Future
from distributed.comm.core import CommClosedError

import scanjudge
from doc_plugins import SOURCES, add_plugin
from scanjudge import ChallengeError, example
from scanjudge.execution import cluster as cluster_module
from scanjudge.execution.cluster import ClusterExecutor
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.io.source import Source
from support import (
    GLIOMA,
    command,
    read_json,
    run,
    save,
    toy_pair,
    wait_for,
    write_ct_task,
    write_slow_cases,
    write_task,
)


@contextmanager
def started(*arguments):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "2"}
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    line = [sys.executable, "-m", "dask", *map(str, arguments), *loopback]
    with subprocess.Popen(line, env=environment, stderr=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    file = tmp_path_factory.mktemp("dask") / "scheduler.json"
    worker = [
        "worker",
        "--scheduler-file",
        file,
        "--nthreads",
        1,
        "--memory-limit",
        0,
        "--local-directory",
        file.parent,
    ]
    with started("scheduler", "--port", 0, "--scheduler-file", file), started(*worker), started(*worker):
        wait_for(file.exists)
        with Client(scheduler_file=str(file), set_as_default=False) as client:
            yield client, file


@pytest.fixture
def client(cluster):
    cluster[0].wait_for_workers(2, timeout=120)
    return cluster[0]


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    truth, submission = write_slow_cases(tmp_path_factory.mktemp("slow"), 10)
    return ["--input", submission, "--ground-truth", truth], scanjudge.evaluate(submission, truth, workers=2).metrics


def test_a_plugins_metric_travels_to_the_workers(client, tmp_path):
    truth = write_task(tmp_path / "truth", "segmentation", **GLIOMA, metrics=["long_axis_error"])
    for folder, array in zip((truth, tmp_path / "input"), toy_pair(), strict=True):
        save(folder / "c1.mha", array)
        save(folder / "c2.mha", array[:, :, ::-1].copy() * (array[:, :, ::-1] < 3))
    add_plugin(truth, "long_axis.py")
    save(tmp_path / "input/c1.mha", toy_pair()[1] * (np.arange(24) < 12)[:, None, None].astype(np.uint8))
    local = scanjudge.evaluate(tmp_path / "input", truth).scores
    assert scanjudge.evaluate(tmp_path / "input", truth, scheduler=client).scores == local
    assert local["LongAxisError"] > 0
    (truth / "long_axis.py").write_text(SOURCES["long_axis.py"].replace("return abs(", "return 0.5 * abs("))
    edited = scanjudge.evaluate(tmp_path / "input", truth, scheduler=client).scores
    assert edited["LongAxisError"] == pytest.approx(local["LongAxisError"] / 2)


def test_all_three_kinds_score_as_they_do_locally(client, cluster, tmp_path):
    truth = shutil.copytree(example.GROUND_TRUTH, tmp_path / "truth", ignore=shutil.ignore_patterns("chest"))
    write_ct_task(truth / "chest", 4)
    arguments = ["--input", example.SUBMISSION, "--ground-truth", truth, "--output"]
    assert run(*arguments, tmp_path / "local", "--workers", 1, env={"OMP_NUM_THREADS": 1}).returncode == 0
    done = run(*arguments, tmp_path / "dask", "--scheduler", client.scheduler.address)
    assert done.returncode == 0, done.stderr
    expected = read_json(tmp_path / "local/metrics.json")
    assert read_json(tmp_path / "dask/metrics.json") == expected
    assert {"Dice", "FVD_CTNet", "BE"} < set(expected)

    def networks():
        return sorted(map(id, sys.modules["scanjudge.features.measure"]._networks.values()))

    loaded = client.run(networks)
    assert run("prepare", "--ground-truth", truth, "--scheduler", cluster[1]).returncode == 0
    result = scanjudge.evaluate(example.SUBMISSION, truth, scheduler=client)
    assert result.details["tasks"]["chest"]["prepared"]
    assert result.metrics == expected
    # One worker may have spent the whole first run on the prompts, and then had none.
    loaded = {worker: own for worker, own in loaded.items() if own}
    assert {len(own) for own in loaded.values()} == {3}
    assert loaded.items() <= client.run(networks).items()


def finished(cache):
    return {path: path.stat().st_mtime_ns for path in cache.rglob("*.npz")}


def test_a_killed_worker_changes_nothing(client, slow, tmp_path):
    victim = next(iter(client.run(os.getpid).values()))
    options = ["--output", tmp_path, "--cache", tmp_path / "cache", "--scheduler", client.scheduler.address]
    with subprocess.Popen(command(*slow[0], *options)) as driver:
        assert len(wait_for(lambda: finished(tmp_path / "cache"))) < 9
        os.kill(victim, signal.SIGKILL)
    assert driver.returncode == 0
    assert read_json(tmp_path / "metrics.json") == slow[1]


def test_a_killed_driver_repeats_no_finished_case(client, slow, tmp_path):
    options = ["--output", tmp_path, "--cache", tmp_path / "cache", "--scheduler", client.scheduler.address]
    with subprocess.Popen(command(*slow[0], *options)) as driver:
        wait_for(lambda: len(finished(tmp_path / "cache")) >= 2)
        driver.kill()
    before = finished(tmp_path / "cache")
    assert not (tmp_path / "metrics.json").exists()
    assert run(*slow[0], *options).returncode == 0
    assert read_json(tmp_path / "metrics.json") == slow[1]
    assert before.items() < finished(tmp_path / "cache").items()


@contextmanager
def only_the_driver_sees(path):
    with path.open() as file:
        descriptor = os.dup2(file.fileno(), 900)
    try:
        yield Source("c", Path(f"/proc/self/fd/{descriptor}"))
    finally:
        os.close(descriptor)


def test_workers_are_checked_before_work_starts(client, slow, tmp_path, monkeypatch):
    (tmp_path / "w").write_text("x")
    with pytest.raises(ChallengeError, match="has other weights"):
        list(ClusterExecutor(client, Runtime()).map([Job(print, "c", (), None, "", weights=((tmp_path / "w", "00"),))]))
    with only_the_driver_sees(tmp_path / "w") as file, pytest.raises(ChallengeError, match="does not see 1 file"):
        list(ClusterExecutor(client, Runtime()).map([Job(print, "c", (file,), None, "")]))
    monkeypatch.setattr(cluster_module, "__version__", "0.0.0")
    with pytest.raises(ChallengeError, match=r"has scanjudge .*, not 0\.0\.0"):
        scanjudge.evaluate(slow[0][1], slow[0][3], scheduler=client)


def test_a_worker_that_missed_the_first_check_is_checked_on_its_first_case(client, tmp_path, monkeypatch):
    monkeypatch.setattr(ClusterExecutor, "_check_workers", lambda *_: None)
    (tmp_path / "w").write_text("x")
    with pytest.raises(ChallengeError, match="has other weights"):
        list(ClusterExecutor(client, Runtime()).map([Job(print, "c", (), None, "", weights=((tmp_path / "w", "00"),))]))
    with only_the_driver_sees(tmp_path / "w") as file, pytest.raises(ChallengeError, match="does not see 1 file"):
        list(ClusterExecutor(client, Runtime()).map([Job(print, "c", (file,), None, "")]))


@pytest.mark.parametrize("as_data_file", [False, True])
def test_a_worker_must_have_the_drivers_bytes(as_data_file, client, tmp_path):
    file = Source("c", Path("/proc/self/stat"))  # of size 0 for every process, and with other content for each
    if as_data_file:
        (tmp_path / "c.mhd").write_text("x")
        file = Source("c", tmp_path / "c.mhd", companions=(file,))
    with pytest.raises(ChallengeError, match="does not see 1 file"):
        list(ClusterExecutor(client, Runtime()).map([Job(lambda *_: {}, "c", (file,), None, "")]))


def test_a_file_that_changes_under_a_worker_stops_the_run(client, tmp_path):
    (path := tmp_path / "c").write_text("x")
    job = Job(lambda *_: {"written": path.write_text("xy")}, "c", (Source.of(path),), None, "")
    with pytest.raises(ChallengeError, match="changed while"):
        list(ClusterExecutor(client, Runtime()).map([job]))


def test_a_worker_does_not_hash_the_weights_for_every_case(client, tmp_path):
    (path := tmp_path / "w").write_text("x")
    weights = ((path, Source.of(path).sha256()),)
    jobs = [Job(lambda *_: path.unlink(missing_ok=True) or {}, "c", (), None, "", weights=weights)] * 6
    assert len(list(ClusterExecutor(client, Runtime()).map(jobs))) == 6


def test_tasks_in_flight_are_bounded(client):
    jobs = [Job(lambda job, _: {"n": job.plan}, str(n), (), n, "") for n in range(100)]
    most, seen = 0, []
    for outcome in ClusterExecutor(client, Runtime()).map(jobs):
        most = max(most, len(client.futures))
        seen.append(outcome.record["n"])
    assert seen == list(range(100))
    assert 2 <= most <= 40


def test_a_worker_that_joins_later_widens_the_window(client, tmp_path):
    jobs = [Job(lambda *_: {}, str(n), (), None, "") for n in range(150)]
    outcomes = ClusterExecutor(client, Runtime()).map(jobs)
    next(outcomes)
    with started("worker", client.scheduler.address, "--no-nanny", "--nthreads", 20, "--local-directory", tmp_path):
        client.wait_for_workers(3, timeout=120)
        assert 80 <= max(len(client.futures) for _ in outcomes) <= 96
    wait_for(lambda: len(client.nthreads()) == 2)


def test_losing_the_scheduler(slow, tmp_path):
    file, cache = tmp_path / "scheduler.json", tmp_path / "cache"
    line = command(*slow[0], "--output", tmp_path, "--cache", cache, "--scheduler", file)
    with (
        started("scheduler", "--port", 0, "--scheduler-file", file) as scheduler,
        started("worker", "--scheduler-file", file, "--nthreads", 1, "--local-directory", tmp_path),
    ):
        wait_for(file.exists)
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as driver:
            wait_for(lambda: finished(cache))
            scheduler.kill()
            stderr = driver.communicate()[1]
    assert driver.returncode == 1
    assert stderr.splitlines()[-1].startswith("The Dask scheduler went away")
    assert not (tmp_path / "metrics.json").exists()


@pytest.mark.parametrize("call", ["wait_for_workers", "nthreads", "submit", "result"])
def test_any_call_may_be_the_one_that_finds_the_scheduler_gone(call, client, slow, monkeypatch):
    def closed(*_, **__):
        raise CommClosedError

    monkeypatch.setattr(client, "cancel", closed)
    monkeypatch.setattr(Future if call == "result" else client, call, closed)
    with pytest.raises(scanjudge.ScanjudgeError, match="scheduler went away"):
        scanjudge.evaluate(slow[0][1], slow[0][3], scheduler=client)


@pytest.mark.parametrize("fault", ["", "its driver is too old"])
def test_networks_go_to_workers_with_a_gpu_resource(fault, client, cluster, tmp_path):
    def install_a_card():
        from scanjudge.execution import resources

        resources._listed_gpus = lambda: [resources.Gpu("cuda:0", "stand-in", fault)]

    def places(device):
        return {outcome.record["on"] for outcome in ClusterExecutor(client, Runtime(device)).map(jobs)}

    (tmp_path / "w").write_text("x")
    weights = ((tmp_path / "w", Source.of(tmp_path / "w").sha256()),)
    jobs = [Job(lambda _, runtime: {"on": (os.getpid(), runtime.device)}, "c", (), None, "", weights=weights)] * 6
    with pytest.raises(ChallengeError, match="offers a GPU"):
        places("cuda")
    offer = "--no-nanny", "--resources", "GPU=1", "--local-directory", tmp_path
    with started("worker", client.scheduler.address, *offer) as worker:
        client.wait_for_workers(3, timeout=120)
        client.submit(install_a_card, resources={"GPU": 1}, pure=False).result()
        if fault:
            assert places("auto") == {(worker.pid, "cpu")}
            with pytest.raises(scanjudge.UsageError, match=fault):
                places("cuda")
        else:
            assert places("auto") == places("cuda") == {(worker.pid, "cuda")}
    wait_for(lambda: len(client.nthreads()) == 2)


def test_a_case_that_keeps_killing_its_worker_is_named(client):
    jobs = [
        Job(lambda job, _: os._exit(1) if job.case == "poison" else {}, case, (), None, "")
        for case in ("fine", "poison")
    ]
    with pytest.raises(scanjudge.ScanjudgeError, match=r"died on poison .it killed 3 Dask workers"):
        list(ClusterExecutor(client, Runtime()).map(jobs))


def test_an_unreachable_scheduler(slow, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_S", 1)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(ChallengeError, match=r"scheduler at .* cannot be reached"):
            scanjudge.evaluate(slow[0][1], slow[0][3], scheduler=f"tcp://127.0.0.1:{reserved.getsockname()[1]}")
    with pytest.raises(ChallengeError, match=r"scheduler file .* does not exist"):
        scanjudge.evaluate(slow[0][1], slow[0][3], scheduler=tmp_path / "absent.json")
