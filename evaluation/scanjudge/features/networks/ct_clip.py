"""CT-CLIP (Hamamci et al., 2024): a factorised 3D vision transformer with a quantiser, and BERT-base."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from scanjudge.core.errors import ChallengeError
from scanjudge.features.networks.checkpoint import read_tensors, require_shapes
from scanjudge.features.preprocess import ct_clip_volume
from scanjudge.features.settings import ClipSpec
from scanjudge.features.volumes import Volume

GRID, WIDTH, HEADS, HEAD, LAYERS, HIDDEN = 24, 512, 8, 32, 4, 1365
TEXT_WIDTH, TEXT_HEADS, TEXT_LAYERS, CONTEXT = 768, 12, 12, 512
Shapes = dict[str, tuple[int, ...]]


def _affine(name: str, *shape: int, parts: tuple[str, str] = ("weight", "bias")) -> Shapes:
    return {f"{name}.{parts[0]}": shape, f"{name}.{parts[1]}": shape[:1]}


class _Tower:
    """The tensors below one prefix, and the projection that follows them."""

    def __init__(
        self, path: Path, tensors: Mapping[str, Tensor], prefix: str, shapes: Shapes, device: torch.device
    ) -> None:
        own = {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith((prefix, "to_"))}
        # A third of the file serves training only. An unknown tensor within the layers, though, means another network.
        layers = {
            n for n in own if n.startswith(("enc_", "encoder.")) and "context_norm" not in n and "null_kv" not in n
        }
        require_shapes({name: own[name] for name in own if name in shapes or name in layers}, shapes, path)
        self.tensors = {name: own[name].to(device, torch.float32) for name in shapes}
        self.device = device

    def linear(self, x: Tensor, name: str) -> Tensor:
        return functional.linear(x, self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias"))

    def norm(self, x: Tensor, name: str, eps: float = 1e-5) -> Tensor:
        parts = ("gamma", "beta") if f"{name}.gamma" in self.tensors else ("weight", "bias")
        scale, shift = (self.tensors[f"{name}.{part}"] for part in parts)
        return functional.layer_norm(x, x.shape[-1:], scale, shift, eps)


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


def _heads(x: Tensor, heads: int) -> Tensor:
    return torch.unflatten(x, -1, (heads, -1)).transpose(1, 2)


class ImageTower(_Tower):
    """Tokens form a 24 x 24 x 24 grid. Work goes one plane of that grid at a time, to stay in the cache."""

    def patch_tokens(self, volume_zxy: Tensor) -> Tensor:
        planes = []
        for slab in volume_zxy.split(10):
            patches = slab.to(self.device).view(10, GRID, 20, GRID, 20).permute(1, 3, 0, 2, 4).reshape(GRID, GRID, 4000)
            planes.append(
                self.norm(self.linear(self.norm(patches, "to_patch_emb.1"), "to_patch_emb.2"), "to_patch_emb.3")
            )
        return torch.stack(planes)

    def position_bias(self) -> Tensor:
        """(heads, 576, 576), looked up from the 47 x 47 distinct offsets."""
        steps = torch.arange(1 - GRID, GRID, dtype=torch.float32, device=self.device)
        x = torch.cartesian_prod(*[steps.sign() * steps.abs().log1p()] * 2)
        for name in ("0.0", "1.0"):
            x = functional.leaky_relu(self.linear(x, f"spatial_rel_pos_bias.net.{name}"), 0.1)
        table = self.linear(x, "spatial_rel_pos_bias.net.2").T.reshape(HEADS, len(steps), len(steps))
        places = torch.cartesian_prod(*[torch.arange(GRID, device=self.device)] * 2)
        offsets = places[:, None] - places[None] + GRID - 1
        return table[:, offsets[..., 0], offsets[..., 1]].contiguous()

    def _attend(self, x: Tensor, name: str, bias: Tensor | None) -> Tensor:
        q = _heads(self.linear(self.norm(x, f"{name}.norm"), f"{name}.to_q"), HEADS)
        k, v = (_heads(half, HEADS) for half in self.linear(x, f"{name}.to_kv").chunk(2, dim=-1))  # x without the norm
        q = functional.normalize(q, dim=-1) * self.tensors[f"{name}.q_scale"]
        k = functional.normalize(k, dim=-1) * self.tensors[f"{name}.k_scale"]
        mixed = functional.scaled_dot_product_attention(q, k, v, attn_mask=bias, scale=8.0)
        return self.linear(mixed.transpose(1, 2).flatten(2), f"{name}.to_out")

    def stack(self, tokens: Tensor, name: str, bias: Tensor | None) -> Tensor:
        """With a bias, each plane of `tokens` is one sequence; without, each row of a plane is."""
        for layer in (f"{name}.layers.{n}" for n in range(LAYERS)):
            grid = functional.pad(tokens, (0, 0, 1, 1, 1, 1, 2, 0))[None].permute(0, 4, 1, 2, 3)
            weight, shift = (self.tensors[f"{layer}.0.dsconv.{part}"] for part in ("weight", "bias"))
            tokens = (tokens + functional.conv3d(grid, weight, shift, groups=WIDTH)[0].permute(1, 2, 3, 0)).contiguous()
            for plane in tokens:
                x = plane if bias is None else plane.view(1, GRID * GRID, WIDTH)
                x += self._attend(x, f"{layer}.1", None if bias is None else bias[None])
                value, gate = self.linear(self.norm(x, f"{layer}.3.0"), f"{layer}.3.1").chunk(2, dim=-1)
                x += self.linear(functional.gelu(gate).mul_(value), f"{layer}.3.4")
        return self.norm(tokens, f"{name}.norm_out")

    def spatial(self, tokens_thw: Tensor) -> Tensor:
        return self.stack(tokens_thw, "enc_spatial_transformer", self.position_bias())

    def temporal(self, tokens_thw: Tensor) -> Tensor:
        # The convolution sees the tokens in this order too, so its one-sided padding falls on h, not on t.
        return self.stack(tokens_thw.permute(1, 2, 0, 3), "enc_temporal_transformer", None).permute(2, 0, 1, 3)

    def codes(self, tokens_thw: Tensor) -> Tensor:
        directions = functional.normalize(self.tensors["vq._codebook.embed"][0], dim=-1)
        return torch.stack([functional.linear(plane.contiguous(), directions).argmax(dim=-1) for plane in tokens_thw])

    def latent(self, codes_thw: Tensor) -> Tensor:
        quantised = self.tensors["vq._codebook.embed"][0][codes_thw]
        return functional.normalize(self.linear(quantised.mean(dim=0).flatten(), "to_visual_latent"), dim=0)

    @torch.inference_mode()
    def embed_volume(self, volume: Volume, spec: ClipSpec, batch_size: int | None) -> Tensor:
        tokens = self.patch_tokens(torch.from_numpy(ct_clip_volume(volume, spec)))
        return self.latent(self.codes(self.temporal(self.spatial(tokens)))).cpu()


def _text_shapes(words: int) -> Shapes:
    shapes: Shapes = {"to_text_latent.weight": (WIDTH, TEXT_WIDTH)} | _affine("embeddings.LayerNorm", TEXT_WIDTH)
    for name, rows in (("word", words), ("position", CONTEXT), ("token_type", 2)):
        shapes[f"embeddings.{name}_embeddings.weight"] = rows, TEXT_WIDTH
    for layer in (f"encoder.layer.{n}" for n in range(TEXT_LAYERS)):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            shapes |= _affine(f"{layer}.attention.{name}", TEXT_WIDTH, TEXT_WIDTH)
        shapes |= _affine(f"{layer}.intermediate.dense", 4 * TEXT_WIDTH, TEXT_WIDTH)
        shapes |= _affine(f"{layer}.output.dense", TEXT_WIDTH, 4 * TEXT_WIDTH)
        shapes |= _affine(f"{layer}.attention.output.LayerNorm", TEXT_WIDTH) | _affine(
            f"{layer}.output.LayerNorm", TEXT_WIDTH
        )
    return shapes


class TextTower(_Tower):
    def latent(self, token_ids: Sequence[int]) -> Tensor:
        words, positions, types = (
            self.tensors[f"embeddings.{n}_embeddings.weight"] for n in ("word", "position", "token_type")
        )
        x = self.norm(words[list(token_ids)] + positions[: len(token_ids)] + types[0], "embeddings.LayerNorm", 1e-12)[
            None
        ]
        for layer in (f"encoder.layer.{n}" for n in range(TEXT_LAYERS)):
            q, k, v = (
                _heads(self.linear(x, f"{layer}.attention.self.{n}"), TEXT_HEADS) for n in ("query", "key", "value")
            )
            mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
            x = self.norm(
                x + self.linear(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output.LayerNorm", 1e-12
            )
            hidden = functional.gelu(self.linear(x, f"{layer}.intermediate.dense"))
            x = self.norm(x + self.linear(hidden, f"{layer}.output.dense"), f"{layer}.output.LayerNorm", 1e-12)
        return functional.normalize(self.linear(x[0, 0], "to_text_latent"), dim=0)


def tokenise(vocabulary: Path, texts: Sequence[str], words: int) -> tuple[list[list[int]], list[bool]]:
    """Token ids, cut to the context with the closing [SEP] kept, and which texts were cut."""
    from tokenizers import BertWordPieceTokenizer

    try:
        tokenizer = BertWordPieceTokenizer(str(vocabulary), lowercase=True)
    except Exception:  # the library raises plain Exception and TypeError
        raise ChallengeError(f"{vocabulary.name} is not a BERT vocabulary.") from None
    if max(tokenizer.get_vocab().values()) + 1 != words:
        raise ChallengeError(f"{vocabulary.name} does not have the {words} entries that the CT-CLIP file has.")
    whole = [tokenizer.encode(text).ids for text in texts]
    return [[*ids[:-1][: CONTEXT - 1], ids[-1]] for ids in whole], [len(ids) > CONTEXT for ids in whole]


def load(files: Mapping[str, Path], device: torch.device) -> ImageTower:
    return ImageTower(files["weights"], read_tensors(files["weights"]), "visual_transformer.", _image_shapes(), device)


@torch.inference_mode()
def embed_texts(files: Mapping[str, Path], device: torch.device, texts: Sequence[str]) -> tuple[Tensor, list[bool]]:
    tensors = read_tensors(files["weights"])
    words = len(tensors.get("text_transformer.embeddings.word_embeddings.weight", ()))
    tower = TextTower(files["weights"], tensors, "text_transformer.", _text_shapes(words), device)
    token_ids, cut = tokenise(files["vocabulary"], texts, words)
    return torch.stack([tower.latent(ids) for ids in token_ids]).cpu(), cut
