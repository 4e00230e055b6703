"""Exported networks: their shortcuts give torch's numbers, and they score with neither torch nor the weights."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import huggingface_hub.constants
import numpy as np
import pytest
import torch
import yaml
from torch import nn

import scanjudge
from scanjudge import ChallengeError, example
from scanjudge.core.errors import BadFileError
from scanjudge.execution.runner import open_runner
from scanjudge.features import exports, loading, measure
from scanjudge.features.embedding import Step
from scanjudge.features.networks import encoders
from scanjudge.features.networks.export import UnexportableError, Winograd, write_part
from scanjudge.features.networks.parts import image_part
from scanjudge.features.sessions import BorderSkipper, Reach
from scanjudge.io.records import read_record, write_record
from scanjudge.io.source import Source
from scanjudge.kinds.ct_generation.extraction import extraction_for
from scanjudge.kinds.ct_generation.prompts import match_prompts, read_prompts
from scanjudge.kinds.ct_generation.spec import CtSpec
from stand_ins import write_biomed_clip, write_checkpoint
from support import DATA, SMALL_CT, read_json, write_ct_task, write_task

SQUEEZENET = SMALL_CT["fid"] | {"backbone": "squeezenet1_1"}
SUBMISSION = example.SUBMISSION / "chest"


def gap(found, expected):
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("kernel", "padding"), [((3, 3), 1), ((3, 3), 0), ((5, 5), 2), ((1, 7), (0, 3)), ((7, 1), (3, 0)), ((3, 1), (1, 0))]
)
@pytest.mark.parametrize("size", [(3, 3), (8, 13), (17, 17)])
@torch.no_grad()
def test_winograd_equals_the_convolution(kernel, padding, size):
    torch.manual_seed(0)
    convolution, images = nn.Conv2d(5, 7, kernel, padding=padding), torch.rand(2, 5, *size)
    assert gap(Winograd(convolution)(images), convolution(images)) < 1e-5


@torch.no_grad()
def test_skipping_the_border_changes_nothing_wherever_the_content_lies(tmp_path):
    part = encoders.squeezenet1_1({"weights": write_checkpoint("squeezenet1_1", tmp_path)})["images"]
    whole, pixels = part.whole().double(), []  # so that rounding hides no mistake

    def on_arrays(layers):
        return lambda batch: pixels.append(batch[0, 0].size) or layers(torch.from_numpy(batch)).numpy()

    skipper = BorderSkipper([(on_arrays(stage.layers), stage.reach) for stage in part.stages])
    rng = np.random.default_rng(0)
    for size in [(96, 96), (81, 110), (17, 43), (99, 98)] * 8:
        images = np.zeros((2, 1, *size))
        for image in images[: rng.integers(3)]:  # also black images, and content in the last row or column only
            top, left = (rng.choice([0, rng.integers(n), n - 1]) for n in size)
            image[:, top : top + rng.integers(1, 40), left : left + rng.integers(1, 40)] = rng.uniform(1, 50)
        assert gap(skipper(images), whole(torch.from_numpy(images)).numpy()) < 1e-12

    pixels.clear()
    skipper(np.pad(np.ones((1, 1, 32, 32)), ((0, 0), (0, 0), (32, 32), (32, 32))))
    assert pixels[0] == 39 * 39  # 9 outputs of stride 4 and size 7 touch the content


def test_reach():
    reach = Reach(stride=2, size=5, padding=1)  # output j sees the inputs 2j - 1 to 2j + 3
    assert reach.touched(slice(10, 12), 50) == slice(4, 7)
    assert reach.needed(slice(4, 7)) == slice(6, 16)


def test_an_export_that_differs_from_torch_is_never_used(tmp_path):
    class FixesItsSize(nn.Module):
        def forward(self, images):
            return images.sum(dim=(2, 3)) / int(images.shape[2])

    with pytest.raises(UnexportableError, match="differs from torch's"):
        write_part(image_part(FixesItsSize()), tmp_path / "images")


def test_torch_gives_the_same_scores_where_nothing_can_be_exported(tmp_path, monkeypatch):
    write_checkpoint("squeezenet1_1", tmp_path)
    truth = write_ct_task(tmp_path / "truth", 3, fid=SQUEEZENET)
    expected = scanjudge.evaluate(SUBMISSION, truth, weights=tmp_path, workers=1).scores
    warnings = []
    monkeypatch.setattr(loading.log, "warning", lambda text, *values: warnings.append(text % values))
    monkeypatch.setenv("SCANJUDGE_HOME", str(truth / "task.yaml"))  # a file, so nothing can be written in it
    assert scanjudge.evaluate(SUBMISSION, truth, weights=tmp_path, workers=1).scores == pytest.approx(
        expected, rel=1e-4
    )
    assert sum("It runs on torch" in warning for warning in warnings) == 3


def test_a_damaged_export_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("SCANJUDGE_HOME", str(tmp_path))
    spec = CtSpec(metrics=["clip"], clip=SMALL_CT["clip"])
    network = extraction_for(spec, example.GROUND_TRUTH / "chest").networks["clip"]
    loading.open_network(network, "cpu")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    path = exports.stages(network)["images"][0][0]
    content = bytearray(path.read_bytes())
    content[-5000] ^= 1
    path.write_bytes(content)
    with pytest.raises(ChallengeError, match="is damaged"):
        loading.open_network(network, "cpu")


WITHOUT_TORCH = """
import json, sys
sys.modules |= dict.fromkeys(["torch", "torchvision", "open_clip", "transformers", "pytorch_fid", "onnx", "tokenizers"])
import scanjudge
def outcome(truth, weights):
    try:
        result = scanjudge.evaluate(sys.argv[1], truth, weights=weights, workers=1)
    except scanjudge.ChallengeError as error:
        return str(error)
    return [result.scores, result.notices]
print(json.dumps([outcome(*run) for run in json.loads(sys.argv[2])]))
"""


def outcomes_without_torch(runs, **environment):
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, SUBMISSION, json.dumps(runs, default=str)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_scoring_needs_neither_torch_nor_the_weights(tmp_path):
    weights, others = tmp_path / "weights", tmp_path / "others"
    for folder in (weights, others):
        folder.mkdir()
    path, truth = write_checkpoint("squeezenet1_1", weights), write_ct_task(tmp_path / "truth", 3, fid=SQUEEZENET)
    unprepared = shutil.copytree(truth, tmp_path / "unprepared")
    no_prompts = write_ct_task(tmp_path / "no_prompts", 3, fid=SQUEEZENET, clip=SMALL_CT["clip"] | {"prompts": False})
    scanjudge.prepare(truth, weights=weights, workers=1)
    expected = scanjudge.evaluate(SUBMISSION, truth, weights=weights, workers=1).scores
    assert path.resolve() in exports.replaced_files()
    torch.save(torch.load(path) | {"classifier.1.bias": torch.ones(1000)}, others / path.name)
    path.unlink()

    runs = [(truth, weights), (no_prompts, weights), (unprepared, weights), (truth, others)]
    outcomes = outcomes_without_torch(runs, HF_HOME=str(tmp_path / "empty"))
    (scores, notices), (without_text, _), needs_prompts, needs_export = outcomes
    assert len(scores) == 8
    assert scores == pytest.approx(expected, rel=1e-6)
    assert any("is not the published file" in notice for notice in notices)
    assert without_text == pytest.approx({key: expected[key] for key in without_text}, rel=1e-4)
    assert len(without_text) == 6
    assert "no up-to-date prepared.features" in needs_prompts
    assert "squeezenet1_1 has not been exported with these weights" in needs_export


def move_to_hub_cache(weights, cache):
    """As a download leaves them: each file is a blob, and a link to it in its repository's snapshot."""
    for path in list(weights.glob("*/*/*")):
        repository, commit = cache / "--".join(["models", *path.parts[-3:-1]]), "0" * 40
        for folder in ("blobs", "refs", f"snapshots/{commit}"):
            (repository / folder).mkdir(parents=True, exist_ok=True)
        (repository / "refs/main").write_text(commit)
        (repository / "snapshots" / commit / path.name).symlink_to(path.rename(repository / "blobs" / path.name))


@pytest.mark.parametrize("origin", ["supplied", "fetched"])
def test_the_default_clip_scores_without_any_of_its_files(origin, tmp_path, monkeypatch):
    weights, cache = tmp_path / "weights", tmp_path / "hub"
    write_biomed_clip(weights, small=True)
    if origin == "fetched":
        move_to_hub_cache(weights, cache)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("SCANJUDGE_HOME", str(tmp_path / "home"))
    truth = write_ct_task(tmp_path / "truth", 2, metrics=["clip"], clip={"slices": 2})
    scanjudge.prepare(truth, weights=weights, workers=1)
    expected = scanjudge.evaluate(SUBMISSION, truth, weights=weights, workers=1).scores

    assert "open_clip_config.json" in {path.name for path in exports.replaced_files()}
    for path in exports.replaced_files():
        path.unlink()
    home = (tmp_path / "home").rename(tmp_path / "moved")
    (outcome,) = outcomes_without_torch([(truth, weights)], HF_HUB_CACHE=str(cache), SCANJUDGE_HOME=str(home))
    assert len(expected) == 3
    assert outcome[0] == pytest.approx(expected, rel=1e-6), outcome


def test_only_extraction_settings_void_prepared_features(tmp_path):
    """The store is of format 1, and its scans are gone, so the features cannot be computed afresh."""
    truth = shutil.copytree(DATA / "format-1/ground-truth/chest", tmp_path / "chest")
    stored = {
        "fvd": SMALL_CT["fvd"],
        "clip": SMALL_CT["clip"],
        "fid": SMALL_CT["fid"] | {"slice_stride": 16, "max_cases": 2},
    }

    def score(**settings):
        write_task(truth, "ct_generation", **stored | settings)
        return scanjudge.evaluate(SUBMISSION, truth, workers=1).scores

    changed = score(fvd=stored["fvd"] | {"chunk_size": 2}, check_hounsfield=False)
    assert changed["FVD_CTNet"] != pytest.approx(read_json(DATA / "format-1/results/a/metrics.json")["FVD_CTNet"])
    for settings in ({"fvd": {"shape": [12, 48, 40]}}, {"intensity": [-1000, 1000]}):
        with pytest.raises(ChallengeError, match="prepared features cannot be used"):
            score(**settings)


def test_a_format_1_store_of_misread_references_is_stale(tmp_path):
    home = DATA / "format-1/ground-truth/chest"
    extraction = extraction_for(CtSpec(**yaml.safe_load((home / "eval_spec.yaml").read_text())), home)
    record = read_record(home / "prepared.features")
    with zipfile.ZipFile(home / "prepared.features") as store:
        key = json.loads(store.read("record.json"))["key"]
    cases = record["cases"]
    prompts = match_prompts(read_prompts(home / "prompts.csv")[0], cases, extraction.spec.clip)[0]
    scans = {case: Source.of(example.GROUND_TRUTH / f"chest/{case}.mha") for case in cases}

    def read(**changes):
        write_record(tmp_path / "store", record | changes, key)
        return extraction.read_store(tmp_path / "store", cases, prompts, scans)

    assert read()["cases"] == cases
    with pytest.raises(BadFileError, match="another reading"):
        read(extent_mm=dict.fromkeys(cases, (48, 48, 36)))
    with pytest.raises(BadFileError, match="sliver"):
        read(histogram=np.eye(45)[22])


def test_the_key_of_a_new_store():
    def key(**settings):
        spec = CtSpec(metrics=["fvd"], **settings)
        return extraction_for(spec, SUBMISSION).store_key(["a", "b"], None)

    assert key() == key(fvd={"ridge": 0.1, "chunk_size": 2}, check_hounsfield=False)
    assert len({key(), key(fvd={"reorient": False}), key(intensity="percentiles"), key(intensity=[0, 1])}) == 4


@pytest.mark.parametrize(("image_s", "words"), [(0.5, "about 32 seconds on this machine ("), (60, "64 minutes")])
def test_the_estimate(image_s, words, monkeypatch):
    """On a clock that only the network moves: 8 volumes of 8 triplets."""
    clock, batches = [0.0], []

    def network(batch):
        batches.append(len(batch))
        clock[0] += image_s * len(batch)
        return np.ones((len(batch), 2), np.float32)

    monkeypatch.setattr(measure, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(measure, "open_network", lambda *_: {"images": Step(network)})
    monkeypatch.setattr("scanjudge.kinds.ct_generation.extraction.usable_cpus", lambda: 1)
    measure.release()
    extraction = extraction_for(CtSpec(metrics=["fvd"], fvd={"shape": [24, 32, 32]}), SUBMISSION)
    with open_runner(1, "cpu", 1, None, None) as runner:
        (finding,) = extraction.estimate(runner, {path.stem: Source.of(path) for path in SUBMISSION.glob("*.mha")})
    assert batches == [1] * 8
    assert words in str(finding)
    assert ("exceeds" in finding.cause) == ("protocol: quick" in finding.fix) == (image_s == 60)
