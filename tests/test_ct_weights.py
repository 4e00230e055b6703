"""Finding, pinning and loading weights, and the networks that are tested on seeded ones."""

import functools
import hashlib
import http.server
import json
import os
import shutil
import threading

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from pytorch_fid import inception as fid_inception
from pytorch_fid.fid_score import calculate_activation_statistics

import scanjudge
from scanjudge import ChallengeError, ScanjudgeError
from scanjudge.execution import local, resources
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.features.backbones import BACKBONES
from scanjudge.features.networks import inception
from scanjudge.features.networks.batching import open_device, run_images
from scanjudge.features.weights import Published, WeightStore
from scanjudge.tasks.ct_generation.spec import BIOMED_CLIP
from stand_ins import bert_file, write_checkpoint
from support import SMALL_CT, read_json, run, write_ct_task

CPU = torch.device("cpu")
SQUEEZENET = SMALL_CT["fid"] | {"backbone": "squeezenet1_1"}


def test_inception_matches_pytorch_fid(tmp_path, monkeypatch):
    torch.manual_seed(0)
    seeded = inception.architecture()
    for module in seeded.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_mean.uniform_(-0.1, 0.1)
            module.running_var.uniform_(0.7, 1.3)
    (published,) = BACKBONES["inception"].weights.values()
    assert published.url == fid_inception.FID_WEIGHTS_URL
    state = {name: value for name, value in seeded.state_dict().items() if "num_batches" not in name}
    torch.save(state, tmp_path / published.name, _use_new_zipfile_serialization=False)

    pictures = np.random.default_rng(0).integers(256, size=(3, 70, 50), dtype=np.uint8) // np.uint8([1, 3, 90]).reshape(
        3, 1, 1
    )
    pictures[1] += 170
    for n, picture in enumerate(pictures):
        Image.fromarray(picture).save(tmp_path / f"{n}.png")
    monkeypatch.setattr(fid_inception, "load_state_dict_from_url", lambda *_, **__: state)
    mean, covariance = calculate_activation_statistics(
        sorted(tmp_path.glob("*.png")), fid_inception.InceptionV3(), 3, num_workers=0
    )
    ours = run_images(
        inception.load({"weights": tmp_path / published.name}, CPU), pictures[:, None] / np.float32(255), CPU, 2
    ).numpy()
    assert np.trace(covariance) > 0.01 * mean @ mean
    assert np.linalg.norm(ours.mean(axis=0) - mean) < 1e-5 * np.linalg.norm(mean)
    assert np.linalg.norm(np.cov(ours.T) - covariance) < 1e-4 * np.linalg.norm(covariance)


def test_biomed_clips_file_layout_loads_offline(tmp_path):
    """BiomedCLIP's structure, a timm ViT and a transformers BERT, shrunk and with seeded weights."""
    text_repo, weights = "microsoft/BiomedNLP-BiomedBERT-base-uncased-abstract", tmp_path / "weights"
    home = weights / BIOMED_CLIP.removeprefix("hf-hub:")
    for folder in (home, weights / text_repo):
        folder.mkdir(parents=True)
    bert = read_json(bert_file("config.json")) | {"hidden_size": 24, "num_hidden_layers": 1, "intermediate_size": 32}
    (weights / text_repo / "config.json").write_text(json.dumps(bert))
    for name in ("vocab.txt", "tokenizer_config.json"):
        shutil.copyfile(bert_file(name), home / name)
    vision = {
        "timm_model_name": "vit_tiny_patch16_224",
        "timm_model_pretrained": False,
        "timm_pool": "",
        "timm_proj": "linear",
        "image_size": 224,
    }
    text = {"hf_model_name": text_repo, "hf_tokenizer_name": text_repo, "hf_proj_type": "mlp", "context_length": 20}
    text["hf_pooler_type"] = "cls_last_hidden_state_pooler"
    (home / "open_clip_config.json").write_text(
        json.dumps({"model_cfg": {"embed_dim": 8, "vision_cfg": vision, "text_cfg": text}})
    )
    torch.manual_seed(0)
    model = open_clip.CustomTextCLIP(
        8, vision, text | {"hf_model_name": str(weights / text_repo), "hf_model_pretrained": False}
    ).eval()
    old_buffer = {"text.transformer.embeddings.position_ids": torch.arange(512)[None]}
    torch.save(model.state_dict() | old_buffer, home / "open_clip_pytorch_model.bin")

    truth = write_ct_task(tmp_path / "truth", 2, metrics=["clip"], clip={"slices": 2})
    prompts = ["Clear lungs.", "A mass in the left lung. " * 9]
    (truth / "prompts.csv").write_text(f"case,prompt\nchest_01,{prompts[0]}\nchest_02,{prompts[1]}\n")
    done = run("prepare", "--ground-truth", truth, "--weights", weights, "--workers", 1, env={"HF_HUB_OFFLINE": 1})
    assert done.returncode == 0, done.stderr
    stored = scanjudge.io.records.read_record(truth / "prepared.features")
    shutil.copy(weights / text_repo / "config.json", home)
    tokens = open_clip.tokenizer.HFTokenizer(str(home), context_length=20)(prompts)
    assert tokens[1, -1] == 102  # the closing [SEP] survives the cut
    assert stored["cut"] == [False, True]
    assert stored["text"] == pytest.approx(model.encode_text(tokens).detach().numpy(), abs=1e-6)


def test_unreachable_weights_give_exit_4_and_the_ways_out(tmp_path):
    truth = write_ct_task(tmp_path / "truth", 2, clip={}, fid={})
    done = run(
        "--input", truth, "--ground-truth", truth, "--output", tmp_path / "out", "--offline", env={"HF_HOME": tmp_path}
    )
    assert done.returncode == 4
    for words in ("resnet18.a1_in1k", "BiomedCLIP", "pt_inception"):
        assert words in done.stderr
    assert all(
        way in done.stderr.splitlines()[-1] for way in ("--weights DIR", "scanjudge prepare", "another backbone")
    )
    assert not (tmp_path / "out/metrics.json").exists()


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda state, _: {name: value for name, value in state.items() if name != "features.3.squeeze.bias"},
            "lacks features.3",
        ),
        (lambda state, _: state | {"extra": torch.zeros(1)}, "has unknown extra"),
        (lambda state, _: state | {"features.0.bias": torch.zeros(3)}, "has misshapen features.0.bias"),
        (lambda state, marker: state | {"x": RunsCode(marker)}, "pickled code, which is never run"),
    ],
)
def test_loading_is_strict(spoil, message, tmp_path):
    path = write_checkpoint("squeezenet1_1", tmp_path)
    torch.save(spoil(torch.load(path), tmp_path / "ran"), path)
    truth = write_ct_task(tmp_path / "truth", 2, metrics=["fid"], fid=SQUEEZENET)
    with pytest.raises(ChallengeError, match=message):
        scanjudge.evaluate(truth, truth, weights=tmp_path, workers=1)
    assert not (tmp_path / "ran").exists()


def test_weights_that_give_nan_fail_the_run(tmp_path):
    path = write_checkpoint("squeezenet1_1", tmp_path)
    torch.save(torch.load(path) | {"classifier.1.bias": torch.full([1000], torch.nan)}, path)
    truth = write_ct_task(tmp_path / "truth", 2, metrics=["fid"], fid=SQUEEZENET)
    with pytest.raises(ScanjudgeError, match="unusable"):
        scanjudge.evaluate(truth, truth, weights=tmp_path, workers=1)


def test_the_two_known_bad_downloads(tmp_path):
    os.truncate(write_checkpoint("ctnet", tmp_path), 840_000)
    (tmp_path / "RadImageNet-ResNet50_notop.pth").write_text("<!DOCTYPE html><html><title>Quota exceeded</title>")
    truth = write_ct_task(tmp_path / "truth", 2, protocol="vlm3d-2025", metrics=["fvd", "fid"], fvd={}, fid={})
    with pytest.raises(ChallengeError, match=r"(?s)cut off at 840,000 bytes.*RadImageNet.*is an HTML page"):
        scanjudge.evaluate(truth, truth, weights=tmp_path)


def test_fetched_files_are_pinned(tmp_path, monkeypatch):
    monkeypatch.setenv("SCANJUDGE_HOME", str(tmp_path / "home"))
    (tmp_path / "w.pth").write_bytes(b"first")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        unpinned = Published("w.pth", url=f"http://127.0.0.1:{server.server_port}/w.pth")
        file = WeightStore().get(unpinned)
        assert file.sha256 == hashlib.sha256(b"first").hexdigest()
        assert WeightStore(offline=True).get(unpinned) == file
        with pytest.raises(ChallengeError, match="not the pinned 6726825d"):
            WeightStore().get(Published("w.pth", url=unpinned.url, sha256="6726825d"))
        file.path.unlink()
        (tmp_path / "w.pth").write_bytes(b"second")
        with pytest.raises(ChallengeError, match=f"not the pinned {file.sha256}"):
            WeightStore().get(unpinned)
        with pytest.raises(ChallengeError, match="the download failed"):
            WeightStore().get(Published("absent.pth", url=unpinned.url + "x"))
        server.shutdown()


def test_identical_images_run_once_and_the_batch_halves_when_memory_runs_out():
    sizes = []

    def network(batch):
        if len(batch) > limit:
            raise torch.OutOfMemoryError
        sizes.append(len(batch))
        return batch.flatten(1)

    values, limit = [0, 1, 0, 2, 3, 4, 0, 5, 6, 7, 8, 1], 3
    images = [np.full((1, 1, 1), value, np.float32) for value in values]
    assert run_images(network, images, CPU, 8).flatten().tolist() == values
    assert sizes == [2, 2, 2, 2, 1]
    limit = 0
    with pytest.raises(ScanjudgeError, match="even for one image"):
        run_images(network, images, CPU, 8)


def test_one_worker_per_gpu_with_tf32_off(monkeypatch):
    monkeypatch.setattr(resources, "_gpu_count", lambda: 3)
    jobs = [Job(print, "c", (), None, "", weights=(("w", "0"),))] * 9
    assert local.LocalExecutor(Runtime("auto")).devices(jobs) == ["cuda:0", "cuda:1", "cuda:2"]
    assert local.LocalExecutor(Runtime("cuda:1")).devices(jobs) == ["cuda:1"]
    with pytest.raises(scanjudge.UsageError, match="no such GPU"):
        local.LocalExecutor(Runtime("cuda:5")).devices(jobs)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    open_device("cuda:0")
    assert not torch.backends.cudnn.allow_tf32
