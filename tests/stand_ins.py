"""Seeded stand-in weights in the containers, and under the names, of the published files."""

import json
import shutil
from pathlib import Path

import open_clip
import torch
from huggingface_hub import hf_hub_download

import ct_fixtures
from scanjudge.features.backbones import BACKBONES, Network
from scanjudge.features.loading import open_network
from scanjudge.features.networks import encoders
from scanjudge.features.preprocess import BIOMED_CLIP
from scanjudge.features.weights import WeightStore

BIOMED_BERT = "microsoft/BiomedNLP-BiomedBERT-base-uncased-abstract"


def write_checkpoint(network, folder):
    manifest = json.loads((ct_fixtures.CHECKPOINTS / f"{network}.json").read_text())
    path = folder / manifest["file"]
    if not path.exists():
        state = {
            manifest["key_prefix"] + name: torch.from_numpy(v) for name, v in ct_fixtures.state_dict(network).items()
        }
        container = (
            {manifest["container_key"]: state, "optimizer": {"state": {}}} if manifest["container_key"] else state
        )
        with path.open("wb") as file:  # torchvision's SqueezeNet file predates the zip container
            torch.save(container, file, _use_new_zipfile_serialization=network != "squeezenet1_1")
    if network == "ct_clip":
        shutil.copyfile(bert_file("vocab.txt"), folder / "vocab.txt")
    return path


def open_stand_in(network, folder):
    """The network's parts, ready to run on the CPU."""
    write_checkpoint(network, folder)
    name = network.replace("ct_clip", "ct-clip")
    files = {key: WeightStore(folder).get(file) for key, file in BACKBONES[name].weights.items()}
    return open_network(Network(name, tuple(files.items())), "cpu")


def bert_file(name):
    return hf_hub_download("google-bert/bert-base-uncased", name, revision="86b5e0934494bd15c9632b12f734a8a67f723594")


def write_inception(folder):
    """Returns the file. Its batch norms have statistics of their own, so that folding them is put to the test."""
    torch.manual_seed(0)
    network = encoders.inception_architecture()
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_mean.uniform_(-0.1, 0.1)
            module.running_var.uniform_(0.7, 1.3)
    path = folder / BACKBONES["inception"].weights["weights"].name
    state = {name: value for name, value in network.state_dict().items() if "num_batches" not in name}
    torch.save(state, path, _use_new_zipfile_serialization=False)
    return path


def write_biomed_clip(folder, *, small=False):
    """BiomedCLIP's structure, a timm ViT and a transformers BERT, in its two repositories. Returns the model."""
    home = folder / BIOMED_CLIP.removeprefix("hf-hub:")
    for place in (home, folder / BIOMED_BERT):
        place.mkdir(parents=True, exist_ok=True)
    bert = json.loads(Path(bert_file("config.json")).read_text())
    if small:
        bert |= {"hidden_size": 24, "num_hidden_layers": 1, "intermediate_size": 32}
    (folder / BIOMED_BERT / "config.json").write_text(json.dumps(bert))
    for name in ("vocab.txt", "tokenizer_config.json"):
        shutil.copyfile(bert_file(name), home / name)
    vision = {
        "timm_model_name": "vit_tiny_patch16_224" if small else "vit_base_patch16_224",
        "timm_model_pretrained": False,
        "timm_pool": "",
        "timm_proj": "linear",
        "image_size": 224,
    }
    text = {
        "hf_model_name": BIOMED_BERT,
        "hf_tokenizer_name": BIOMED_BERT,
        "hf_proj_type": "mlp",
        "hf_pooler_type": "cls_last_hidden_state_pooler",
        "context_length": 20 if small else 256,
    }
    width = 8 if small else 512
    config = {"model_cfg": {"embed_dim": width, "vision_cfg": vision, "text_cfg": text}}
    (home / "open_clip_config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    local_text = text | {"hf_model_name": str(folder / BIOMED_BERT), "hf_model_pretrained": False}
    model = open_clip.CustomTextCLIP(width, vision, local_text).eval()
    old_buffer = {"text.transformer.embeddings.position_ids": torch.arange(512)[None]}
    torch.save(model.state_dict() | old_buffer, home / "open_clip_pytorch_model.bin")
    return model


def write_default_weights(folder):
    """Full-size stand-ins of what `standard` needs beside the ResNet: Inception and BiomedCLIP."""
    folder.mkdir(parents=True, exist_ok=True)
    write_inception(folder)
    write_biomed_clip(folder)
