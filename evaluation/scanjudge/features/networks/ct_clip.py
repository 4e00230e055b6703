"""CT-CLIP (Hamamci et al., 2024): a factorised 3D vision transformer with a quantiser, and BERT-base."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from scanjudge.core.errors import ChallengeError, raise_if_machine_fault
from scanjudge.core.types import Array
from scanjudge.features.embedding import CT_CLIP_LAYERS as LAYERS
from scanjudge.features.networks.checkpoint import fill, read_tensors, require_shapes
from scanjudge.features.networks.parts import Part, Stage, open_device

GRID, WIDTH, HEADS, HEAD, HIDDEN = 24, 512, 8, 32, 1365
TEXT_WIDTH, CONTEXT = 768, 512
Shapes = dict[str, tuple[int, ...]]


def _affine(name: str, *shape: int, parts: tuple[str, str] = ("weight", "bias")) -> Shapes:
    return {f"{name}.{parts[0]}": shape, f"{name}.{parts[1]}": shape[:1]}


def _image_shapes() -> Shapes:
    shapes: Shapes = {"vq._codebook.embed": (1, 8192, WIDTH), "to_visual_latent.weight": (WIDTH, GRID * GRID * WIDTH)}
    shapes |= (
        _affine("to_patch_emb.1", 4000) | _affine("to_patch_emb.2", WIDTH, 4000) | _affine("to_patch_emb.3", WIDTH)
    )
    for name, shape in (("0.0", (WIDTH, 2)), ("1.0", (WIDTH, WIDTH)), ("2", (HEADS, WIDTH))):
        shapes |= _affine(f"spatial_rel_pos_bias.net.{name}", *shape)
    for stack in ("enc_spatial_transformer", "enc_temporal_transformer"):
        shapes |= _affine(f"{stack}.norm_out", WIDTH, parts=("gamma", "beta"))
        for layer in (f"{stack}.layers.{n}" for n in range(LAYERS)):
            shapes |= _affine(f"{layer}.0.dsconv", WIDTH, 1, 3, 3, 3) | _affine(f"{layer}.3.0", WIDTH)
            shapes |= _affine(f"{layer}.1.norm", WIDTH, parts=("gamma", "beta"))
            shapes |= {
                f"{layer}.1.q_scale": (HEAD,),
                f"{layer}.1.k_scale": (HEAD,),
                f"{layer}.1.to_q.weight": (HEADS * HEAD, WIDTH),
                f"{layer}.1.to_kv.weight": (2 * HEADS * HEAD, WIDTH),
                f"{layer}.1.to_out.weight": (WIDTH, HEADS * HEAD),
                f"{layer}.3.1.weight": (2 * HIDDEN, WIDTH),
                f"{layer}.3.4.weight": (WIDTH, HIDDEN),
            }
    return shapes


def _heads(x: Tensor) -> Tensor:
    return x.reshape(x.shape[0], -1, HEADS, HEAD).transpose(1, 2)


class _Piece(nn.Module):
    """One of the functions below, with the tensors whose names start with `prefix`. It takes one item at a time.

    Tokens form a 24 x 24 x 24 grid. Work goes one plane of that grid at a time, to stay in the cache.
    """

    def __init__(self, function: Callable[..., Tensor], tensors: Mapping[str, Tensor], prefix: str) -> None:
        super().__init__()
        self.function = function
        self.names = {name.removeprefix(prefix) for name in tensors if name.startswith(prefix)}
        for name in self.names:
            self.register_buffer(name.replace(".", "_"), tensors[prefix + name].float())

    def __getitem__(self, name: str) -> Tensor:
        return self.get_buffer(name.replace(".", "_"))

    def forward(self, batch: Tensor) -> Tensor:
        return self.function(self, batch.squeeze(0))[None]

    def linear(self, x: Tensor, name: str) -> Tensor:
        bias = self[f"{name}.bias"] if f"{name}.bias" in self.names else None
        return functional.linear(x, self[f"{name}.weight"], bias)

    def norm(self, x: Tensor, name: str) -> Tensor:
        parts = ("gamma", "beta") if f"{name}.gamma" in self.names else ("weight", "bias")
        scale, shift = (self[f"{name}.{part}"] for part in parts)
        return functional.layer_norm(x, scale.shape, scale, shift)


def _patch_tokens(piece: _Piece, slab_zxy: Tensor) -> Tensor:
    patches = slab_zxy.view(10, GRID, 20, GRID, 20).permute(1, 3, 0, 2, 4).reshape(GRID, GRID, 4000)
    return piece.norm(piece.linear(piece.norm(patches, "1"), "2"), "3")


def position_bias(tensors: Mapping[str, Tensor]) -> Tensor:
    """(heads, 576, 576), looked up from the 47 x 47 distinct offsets."""

    def network(piece: _Piece, x: Tensor) -> Tensor:
        for name in ("0.0", "1.0"):
            x = functional.leaky_relu(piece.linear(x, name), 0.1)
        return piece.linear(x, "2")

    steps = torch.arange(1 - GRID, GRID, dtype=torch.float32)
    offsets = torch.cartesian_prod(*[steps.sign() * steps.abs().log1p()] * 2)
    table: Tensor = _Piece(network, tensors, "spatial_rel_pos_bias.net.")(offsets[None])[0]
    places = torch.cartesian_prod(*[torch.arange(GRID)] * 2)
    index = places[:, None] - places[None] + GRID - 1
    return table.T.reshape(HEADS, len(steps), len(steps))[:, index[..., 0], index[..., 1]].contiguous()


def _attention(piece: _Piece, x: Tensor) -> Tensor:
    q = _heads(piece.linear(piece.norm(x, "1.norm"), "1.to_q"))
    k, v = map(_heads, piece.linear(x, "1.to_kv").split(HEADS * HEAD, dim=-1))  # x without the norm
    q = functional.normalize(q, dim=-1) * (8 * piece["1.q_scale"])
    k = functional.normalize(k, dim=-1) * piece["1.k_scale"]
    logits = q @ k.transpose(2, 3)
    if "bias" in piece.names:
        logits = logits + piece["bias"]
    return piece.linear((logits.softmax(dim=-1) @ v).transpose(1, 2).flatten(2), "1.to_out")


def _layer(piece: _Piece, planes: Tensor) -> Tensor:
    """The next state of the last of three planes. With a bias that plane is one sequence; without, each row is."""
    x = planes[2:] + piece["0.dsconv.bias"]
    for plane, kernel in zip(planes.split(1), piece["0.dsconv.weight"].unbind(2), strict=True):
        x = x + functional.conv2d(plane.permute(0, 3, 1, 2), kernel, padding=1, groups=WIDTH).permute(0, 2, 3, 1)
    x = x.reshape(1 if "bias" in piece.names else GRID, -1, WIDTH)
    x = x + _attention(piece, x)
    value, gate = piece.linear(piece.norm(x, "3.0"), "3.1").split(HIDDEN, dim=-1)
    x = x + piece.linear(functional.gelu(gate) * value, "3.4")
    return x.reshape(GRID, GRID, WIDTH)


def _quantised(piece: _Piece, plane: Tensor) -> Tensor:
    return piece["embed"][functional.linear(plane, piece["directions"]).argmax(dim=-1)]


def _latent(piece: _Piece, plane: Tensor) -> Tensor:
    # With the weights on the left, ONNX Runtime reads their 600 MB in place and makes no packed copy.
    return functional.normalize((piece["weight"] @ plane.reshape(-1, 1)).flatten(), dim=0)


def image_tensors(path: Path) -> dict[str, Tensor]:
    shapes = _image_shapes()
    visual = {name.removeprefix("visual_transformer."): value for name, value in read_tensors(path).items()}
    # A third of the file serves training only. An unknown tensor within the layers, though, means another network.
    layers = {
        name for name in visual if name.startswith("enc_") and "context_norm" not in name and "null_kv" not in name
    }
    require_shapes({name: visual[name] for name in visual if name in shapes or name in layers}, shapes, path)
    return {name: visual[name] for name in shapes}


def build(files: Mapping[str, Path]) -> dict[str, Part]:
    """`embedding.ct_clip_latent` runs these in turn."""
    tensors, plane = image_tensors(files["weights"]), (GRID, GRID, WIDTH)
    codebook, bias = tensors["vq._codebook.embed"][0].float(), position_bias(tensors)
    tensors |= {"codebook.embed": codebook, "codebook.directions": functional.normalize(codebook, dim=-1)}
    tensors |= {f"enc_spatial_transformer.layers.{n}.bias": bias for n in range(LAYERS)}

    def part(function: Callable[[_Piece, Tensor], Tensor], prefix: str, shape: tuple[int, ...]) -> Part:
        return Part((Stage(_Piece(function, tensors, prefix)),), shape)

    parts = {"patches": part(_patch_tokens, "to_patch_emb.", (10, 20 * GRID, 20 * GRID))}
    for stack in ("spatial", "temporal"):
        for n in range(LAYERS):
            parts[f"{stack}_{n}"] = part(_layer, f"enc_{stack}_transformer.layers.{n}.", (3, *plane))
        parts[f"{stack}_norm"] = part(partial(_Piece.norm, name="out"), f"enc_{stack}_transformer.norm_", plane)
    return parts | {
        "quantiser": part(_quantised, "codebook.", plane),
        "latent": part(_latent, "to_visual_latent.", plane),
    }


def tokenise(vocabulary: Path, texts: Sequence[str], words: int) -> tuple[list[list[int]], list[bool]]:
    """Token ids, cut to the context with the closing [SEP] kept, and which texts were cut."""
    from tokenizers import BertWordPieceTokenizer

    try:
        tokenizer = BertWordPieceTokenizer(str(vocabulary), lowercase=True)
    except Exception as error:  # the library raises plain Exception and TypeError
        raise_if_machine_fault(error)
        raise ChallengeError(f"{vocabulary.name} is not a BERT vocabulary.") from None
    if max(tokenizer.get_vocab().values()) + 1 != words:
        raise ChallengeError(f"{vocabulary.name} does not have the {words} entries that the CT-CLIP file has.")
    whole = [tokenizer.encode(text).ids for text in texts]
    return [[*ids[:-1][: CONTEXT - 1], ids[-1]] for ids in whole], [len(ids) > CONTEXT for ids in whole]


@torch.inference_mode()
def embed_texts(files: Mapping[str, Path], device: str, texts: Sequence[str]) -> tuple[Array, list[bool]]:
    from transformers import BertConfig, BertModel

    tensors = read_tensors(files["weights"])
    words = len(tensors.get("text_transformer.embeddings.word_embeddings.weight", ()))
    bert = BertModel(BertConfig(vocab_size=words or CONTEXT), add_pooling_layer=False)  # the defaults are BERT-base
    tower = nn.ModuleDict({"text_transformer": bert, "to_text_latent": nn.Linear(TEXT_WIDTH, WIDTH, bias=False)})
    of_tower = {name: value for name, value in tensors.items() if name.partition(".")[0] in tower}
    fill(tower, of_tower, files["weights"], unused=("text_transformer.pooler.",)).to(open_device(device))
    token_ids, cut = tokenise(files["vocabulary"], texts, words)
    states = [bert(torch.tensor([ids], device=device)).last_hidden_state[0, 0] for ids in token_ids]
    return functional.normalize(tower["to_text_latent"](torch.stack(states)), dim=-1).cpu().numpy(), cut
