"""Fieldwright's two networks as idiomatic PyTorch modules, for timing."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv(
    axes: int, inputs: int, outputs: int, taps: int | tuple[int, ...] = 3, tiling: bool = False
) -> nn.Module:
    kind: type[nn.Module] = {2: nn.Conv2d, 3: nn.Conv3d}[axes]
    return kind(inputs, outputs, taps, taps if tiling else 1, 0 if tiling else 1)


class LevelEmbedding(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        layers = [nn.Linear(16, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()]
        self.layers = nn.Sequential(*layers)

    def forward(self, level: Tensor) -> Tensor:
        angles = level.reshape(-1, 1) * 1.5 ** torch.arange(8, device=level.device)
        return self.layers(torch.cat([angles.cos(), angles.sin()], 1))


class SelfAttention(nn.Module):
    """Over all cells, those of a frame ("space"), or those of a place ("time")."""

    def __init__(self, width: int, scope: str, frames: int) -> None:
        super().__init__()
        self.scope, self.heads = scope, math.ceil(width / 32)
        self.norm = nn.GroupNorm(width // 8, width)
        self.project_in, self.project_out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        if scope == "time":
            self.distances = nn.Parameter(torch.randn(width // self.heads, 2 * frames) / 8)

    def forward(self, x: Tensor) -> Tensor:
        cells = self.norm(x).flatten(3).movedim(1, -1)
        if self.scope == "time":
            cells = cells.transpose(1, 2)
        tokens = cells.flatten(1, 2) if self.scope == "all" else cells.flatten(0, 1)
        qkv = self.project_in(tokens).unflatten(-1, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        bias = None
        if self.scope == "time":
            frame = torch.arange(x.shape[2], device=x.device)
            keys = self.distances[:, len(frame) + frame - frame[:, None]]
            bias = torch.einsum("...id,dij->...ij", query, keys) / math.sqrt(len(keys))
        attended = functional.scaled_dot_product_attention(query, key, value, bias)
        mixed = self.project_out(attended.transpose(1, 2).flatten(2)).reshape(cells.shape)
        if self.scope == "time":
            mixed = mixed.transpose(1, 2)
        return x + mixed.movedim(-1, 1).reshape(x.shape)


class Stage(nn.Module):
    def __init__(self, axes: int, width: int, embedding: int, frames: int, attends: bool) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(width // 8, width)
        self.first, self.second = conv(axes, width, width), conv(axes, width, width)
        self.modulation = nn.Linear(embedding, 2 * width)
        scopes = (["all"] if axes == 2 else ["space", "time"]) if attends else []
        self.attention = nn.Sequential(*[SelfAttention(width, scope, frames) for scope in scopes])

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        h = self.first(functional.silu(self.norm(x)))
        scale, shift = self.modulation(condition)[(..., *[None] * (x.ndim - 2))].chunk(2, 1)
        h = torch.addcmul(shift, functional.group_norm(h, h.shape[1] // 8), 1 + scale)
        return self.attention(x + self.second(functional.silu(h)))


class UNet(nn.Module):
    """`shape` is a sample's, after folding: channels, frames, then space."""

    def __init__(
        self, shape: list[int], channels: list[int], blocks: int, embedding: int, positions: bool
    ) -> None:
        super().__init__()
        axes, last = len(shape) - 1, len(channels) - 1
        self.factors = (2, 2) if axes == 2 else (1, 2, 2)

        def stages(width: int, attends: bool) -> nn.ModuleList:
            stage = (axes, width, embedding, shape[1], attends)
            return nn.ModuleList(Stage(*stage) for _ in range(blocks))

        self.embedding = LevelEmbedding(embedding)
        self.stem, self.head = conv(axes, shape[0], channels[0]), conv(axes, channels[0], shape[0])
        self.positions = nn.Parameter(torch.zeros(channels[0], *shape[1:])) if positions else None
        self.encoders = [stages(width, level >= 2) for level, width in enumerate(channels)]
        self.decoders = [stages(width, 2 <= level < last) for level, width in enumerate(channels)]
        self.downs = [conv(axes, a, b, self.factors, True) for a, b in pairwise(channels)]
        self.ups = [conv(axes, b, a, 1, True) for a, b in pairwise(channels)]
        self.skips = [conv(axes, a, a, 1, True) for a in channels[:-1]]
        self.all = nn.ModuleList(self.encoders + self.decoders + self.downs + self.ups + self.skips)

    def level(self, index: int, h: Tensor, condition: Tensor) -> Tensor:
        for stage in self.encoders[index]:
            h = stage(h, condition)
        if index < len(self.downs):
            coarse = self.ups[index](self.level(index + 1, self.downs[index](h), condition))
            h = self.skips[index](h) + functional.interpolate(coarse, scale_factor=self.factors)
        for stage in self.decoders[index]:
            h = stage(h, condition)
        return h

    def forward(self, x: Tensor, level: Tensor) -> Tensor:
        h = self.stem(x) if self.positions is None else self.stem(x) + self.positions
        return self.head(self.level(0, h, self.embedding(level)))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.modulation = heads, nn.Linear(width, 6 * width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.perceptron = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, h: Tensor, condition: Tensor) -> Tensor:
        modulation = self.modulation(condition).chunk(6, -1)
        qkv = self.qkv(modulated(h, *modulation[:2])).unflatten(-1, (3, self.heads, -1))
        attended = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4))
        h = torch.addcmul(h, modulation[2], self.mix(attended.transpose(1, 2).flatten(2)))
        return torch.addcmul(h, modulation[5], self.perceptron(modulated(h, *modulation[3:5])))


def modulated(h: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return torch.addcmul(shift, functional.layer_norm(h, h.shape[-1:]), 1 + scale)


class DiT(nn.Module):
    """`shape` is a sample's, after folding: tokens, then values."""

    def __init__(self, shape: list[int], depth: int, width: int, heads: int) -> None:
        super().__init__()
        self.embedding, self.stem = LevelEmbedding(width), nn.Linear(shape[1], width)
        self.features, self.positions = nn.Buffer(torch.randn(shape[0], 32)), nn.Linear(32, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.modulation, self.head = nn.Linear(width, 2 * width), nn.Linear(width, shape[1])

    def forward(self, x: Tensor, level: Tensor) -> Tensor:
        condition = self.embedding(level)[:, None]
        h = self.stem(x) + self.positions(self.features)
        for block in self.blocks:
            h = block(h, condition)
        return self.head(modulated(h, *self.modulation(condition).chunk(2, -1)))
