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
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from pytorch_fid import inception as fid_inception
from pytorch_fid.fid_score import calculate_activation_statistics
from safetensors.torch import load_file

import scanjudge
from scanjudge import ChallengeError, ScanjudgeError
from scanjudge.features import exports
from scanjudge.features.backbones import BACKBONES
from scanjudge.features.loading import open_network, resolve_networks, unresolved
from scanjudge.features.networks import open_clip_model
from scanjudge.features.networks.parts import open_device, torch_step
from scanjudge.features.preprocess import BIOMED_CLIP, ClipSpec
from scanjudge.features.weights import Published, WeightStore
from stand_ins import BIOMED_BERT, bert_file, write_biomed_clip, write_checkpoint, write_inception
from support import SMALL_CT, run, write_ct_task

INCEPTION_REVISION = "393d84cc85c467d8fbc0dc81a65c04e87a32572c"
SQUEEZENET = SMALL_CT["fid"] | {"backbone": "squeezenet1_1"}


def resolved(metric, name, folder):
    chosen = unresolved({metric: name}, ())
    return resolve_networks(chosen, ClipSpec(model=name), folder, weights=folder, offline=False)[0][metric]


def exported(metric, name, weights):
    """The network and its images' step, which must run on an export and not fall back to torch."""
    network = resolved(metric, name, weights)
    exports.ensure(network)
    return network, open_network(network, "cpu")["images"]


def write_torchvisions_inception(folder):
    """ImageNet weights in the layout of pytorch-fid's file, which has 1008 classes and no auxiliary head."""
    file = hf_hub_download("timm/inception_v3.tv_in1k", "model.safetensors", revision=INCEPTION_REVISION)
    state = {name: value for name, value in load_file(file).items() if not name.startswith("AuxLogits")}
    path = folder / BACKBONES["inception"].weights["weights"].name
    torch.save(state | {"fc.weight": torch.zeros(1008, 2048), "fc.bias": torch.zeros(1008)}, path)
    return path


@pytest.mark.parametrize("write", [write_inception, write_torchvisions_inception])
def test_inception_matches_pytorch_fid(write, tmp_path, monkeypatch):
    assert BACKBONES["inception"].weights["weights"].url == fid_inception.FID_WEIGHTS_URL
    state = torch.load(write(tmp_path))
    pictures = np.random.default_rng(0).integers(256, size=(3, 70, 50), dtype=np.uint8)
    pictures[1] = pictures[1] // 3 + 170
    pictures[2] = np.pad(pictures[2, :40, :25], ((12, 18), (16, 9)))  # with a black border to skip
    for n, picture in enumerate(pictures):
        Image.fromarray(picture).save(tmp_path / f"{n}.png")
    monkeypatch.setattr(fid_inception, "load_state_dict_from_url", lambda *_, **__: state)
    mean, covariance = calculate_activation_statistics(
        sorted(tmp_path.glob("*.png")), fid_inception.InceptionV3(), 3, num_workers=0
    )
    ours = exported("fid", "inception", tmp_path)[1].each(pictures[:, None] / np.float32(255), 2)
    assert np.trace(covariance) > 0.01 * mean @ mean
    assert np.linalg.norm(ours.mean(axis=0) - mean) < 1e-5 * np.linalg.norm(mean)
    assert np.linalg.norm(np.cov(ours.T) - covariance) < 1e-4 * np.linalg.norm(covariance)


def test_dinov2_matches_transformers_on_the_real_weights(tmp_path):
    network, step = exported("fid", "dinov2", tmp_path)
    pictures = np.random.default_rng(0).random((2, 300, 150), np.float32)
    resized = [Image.fromarray(picture).resize((224, 224), Image.Resampling.BICUBIC) for picture in pictures]
    pixels = (np.clip(resized, 0, 1)[..., None] - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    published = BACKBONES[network.name].weights["weights"]
    model = transformers.AutoModel.from_pretrained(published.repo, revision=published.revision)
    expected = model(torch.tensor(pixels).float().permute(0, 3, 1, 2)).last_hidden_state[:, 0].detach().numpy()
    assert np.linalg.norm(step.each(pictures[:, None]) - expected) < 1e-4 * np.linalg.norm(expected)


def test_biomed_clips_file_layout_loads_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    weights = tmp_path / "weights"
    model, home = write_biomed_clip(weights, small=True), weights / BIOMED_CLIP.removeprefix("hf-hub:")
    truth = write_ct_task(tmp_path / "truth", 2, metrics=["clip"], clip={"slices": 2})
    prompts = ["Clear lungs.", "A mass in the left lung. " * 9]
    (truth / "prompts.csv").write_text(f"case,prompt\nchest_01,{prompts[0]}\nchest_02,{prompts[1]}\n")
    scanjudge.prepare(truth, weights=weights, workers=1)
    stored = scanjudge.io.records.read_record(truth / "prepared.features")
    assert exports.exists(resolved("clip", BIOMED_CLIP, weights))
    shutil.copy(weights / BIOMED_BERT / "config.json", home)
    tokens = open_clip.tokenizer.HFTokenizer(str(home), context_length=20)(prompts)
    assert tokens[1, -1] == 102  # the closing [SEP] survives the cut
    assert stored["cut"] == [False, True]
    assert stored["text"] == pytest.approx(model.encode_text(tokens).detach().numpy(), abs=1e-6)


def clip_with(text_settings, tmp_path):
    """A tiny open_clip model with BERT's tokenizer, in a folder of its own."""
    home = tmp_path / "model"
    home.mkdir()
    shutil.copyfile(bert_file("vocab.txt"), home / "vocab.txt")
    tokens = {"tokenizer_class": "BertTokenizer", "bos_token": "[unused0]", "eos_token": "[unused1]"}
    (home / "tokenizer_config.json").write_text(json.dumps(tokens))
    text = {"context_length": 12, "vocab_size": 30522, "width": 8, "heads": 2, "layers": 1, "pool_type": "last"}
    config = {
        "embed_dim": 4,
        "vision_cfg": {"image_size": 16, "patch_size": 8, "layers": 1, "width": 16, "head_width": 8},
        "text_cfg": text | {"hf_tokenizer_name": "org/tokenizer"} | text_settings,
    }
    (home / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    model = open_clip.CLIP(**config).eval()
    torch.save(model.state_dict(), home / "open_clip_pytorch_model.bin")
    return model, home


@pytest.mark.parametrize("settings", [{"tokenizer_mode": "clips"}, {"tokenizer_kwargs": {"trust_remote_code": True}}])
def test_prompts_are_tokenised_as_open_clip_does(settings, tmp_path, monkeypatch):
    model, home = clip_with(settings, tmp_path)
    expected = model.encode_text(open_clip.get_tokenizer(f"local-dir:{home}")(["Clear lungs."])).detach().numpy()
    calls, load = [], transformers.AutoTokenizer.from_pretrained
    monkeypatch.setattr(
        transformers.AutoTokenizer,
        "from_pretrained",
        lambda name, **options: calls.append(options) or load(name, **options),
    )
    network = resolved("clip", "local-dir:model", tmp_path)
    assert open_clip_model.embed_texts(network.paths, "cpu", ["Clear lungs."])[0] == pytest.approx(expected, abs=1e-6)
    assert [call["trust_remote_code"] for call in calls] == [False]


def test_a_tiktoken_model_is_refused(tmp_path):
    clip_with({"tokenizer_type": "tiktoken"}, tmp_path)
    with pytest.raises(ChallengeError, match="tiktoken"):
        resolved("clip", "local-dir:model", tmp_path)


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
        assert not file.path.exists()
        (tmp_path / "w.pth").write_bytes(b"second")
        with pytest.raises(ChallengeError, match=f"not the pinned {file.sha256}"):
            WeightStore().get(unpinned)
        with pytest.raises(ChallengeError, match="the download failed"):
            WeightStore().get(Published("absent.pth", url=unpinned.url + "x"))
        server.shutdown()


def test_a_download_that_fails_at_its_first_use_is_fetched_again(tmp_path, monkeypatch):
    monkeypatch.setenv("SCANJUDGE_HOME", str(tmp_path / "home"))
    truth = write_ct_task(tmp_path / "truth", 2, metrics=["fid"], fid=SMALL_CT["fid"] | {"backbone": "scaled"})
    (truth / "task.yaml").write_text("task: {kind: ct_generation}\nplugins: [scaled.py]\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (truth / "scaled.py").write_text(
            "from scanjudge.plugins import Published, register_backbone\n"
            f"FILE = Published('w.txt', url='http://127.0.0.1:{server.server_port}/w.txt')\n"
            "@register_backbone('scaled', takes='slices', weights={'w': FILE})\n"
            "def build(paths):\n"
            "    scale = float(paths['w'].read_text())\n"
            "    return lambda images: scale * images.mean(axis=(2, 3))\n"
        )
        (tmp_path / "w.txt").write_text('{"error": "too many requests"}')
        with pytest.raises(ChallengeError, match="raised ValueError"):
            scanjudge.evaluate(truth, truth, workers=1)
        (tmp_path / "w.txt").write_text("2")
        assert scanjudge.evaluate(truth, truth, workers=1).metrics["FID_2p5D_Avg"] == 0
        server.shutdown()


def test_a_retry_gets_the_images_as_they_were():
    class Network(torch.nn.Module):
        def forward(self, batch):
            batch *= 2
            if len(batch) > 1:
                raise torch.OutOfMemoryError
            return batch.flatten(1)

    images = np.arange(4, dtype=np.float32).reshape(4, 1, 1, 1)
    assert torch_step(Network(), "cpu").each(images, 4).flatten().tolist() == [0, 2, 4, 6]


def test_identical_images_run_once_and_the_batch_halves_when_memory_runs_out():
    sizes = []

    class Network(torch.nn.Module):
        def forward(self, batch):
            if len(batch) > limit:
                raise torch.OutOfMemoryError
            sizes.append(len(batch))
            return batch.flatten(1)

    values, limit = [0, 1, 0, 2, 3, 4, 0, 5, 6, 7, 8, 1], 3
    images = [np.full((1, 1, 1), value, np.float32) for value in values]
    assert torch_step(Network(), "cpu").each(images, 8).flatten().tolist() == values
    assert sizes == [2, 2, 2, 2, 1]
    limit = 0
    with pytest.raises(ScanjudgeError, match="even for one image"):
        torch_step(Network(), "cpu").each(images, 8)


def test_tf32_is_off_on_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    open_device("cuda:0")
    assert not torch.backends.cudnn.allow_tf32
