"""A causal transformer with a key-value cache, which the in-context methods share.

*Tokens* are what it remembers, and *queries* are what it answers. Either has a *place*, which is the number of tokens
before it, and attends to the latest `window` of those. Nothing attends to a query. Attention weakens with distance
(ALiBi; Press et al., 2022), and no absolute position enters, so a cache stays exact as the window slides.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdcwm_agent.networks.mlp import Architecture

EMPTY = -1


class Memory(NamedTuple):
    """`pairs` has each layer's keys and values, (2, batch, head, slot, entry). `places` (batch, slot) says whose."""

    pairs: list[Tensor]
    places: Tensor

    def where(self, which: Tensor, other: "Memory") -> "Memory":
        """A new memory: this one in the rows that `which` marks, and the other elsewhere."""
        pairs = [torch.where(which[:, None, None, None], *both) for both in zip(self.pairs, other.pairs, strict=True)]
        return Memory(pairs, torch.where(which[:, None], self.places, other.places))

    def clone(self) -> "Memory":
        return Memory([each.clone() for each in self.pairs], self.places.clone())


class Block(nn.Module):
    def __init__(self, architecture: Architecture, width: int, heads: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key_and_value, self.output = (architecture.mlp(width, (), n * width) for n in (1, 2, 1))
        self.feed_forward = architecture.mlp(width, (hidden,), width)

    def pair(self, x: Tensor) -> Tensor:
        """(batch, token, width) to keys and values, (2, batch, head, token, entry)."""
        return self.key_and_value(self.attention_norm(x)).unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def forward(self, x: Tensor, pair: Tensor, bias: Tensor) -> Tensor:
        queries = self.query(self.attention_norm(x)).unflatten(-1, (self.heads, -1)).transpose(1, 2)
        keys, values = functional.pad(pair, (0, 0, 1, 0))  # a blank slot, so that an empty context can be attended to
        attended = functional.scaled_dot_product_attention(queries, keys, values, bias)
        x = x + self.dropout(self.output(attended.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))


class Transformer(nn.Module):
    """The first `pinned` places are a prompt, which never leaves the window and has no distance."""

    blocks: Any
    slopes: Tensor

    def __init__(
        self,
        architecture: Architecture,
        width: int,
        heads: int,
        depth: int,
        feed_forward: int,
        window: int,
        pinned: int = 0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.width, self.window, self.pinned = heads * architecture.scaled(width // heads), window, pinned
        self.blocks = nn.ModuleList(Block(architecture, self.width, heads, feed_forward, dropout) for _ in range(depth))
        self.norm = nn.LayerNorm(self.width)
        self.register_buffer("slopes", 2 ** (-8 * torch.arange(1, heads + 1)[:, None, None] / heads), persistent=False)

    def remember(self, tokens: Tensor, present: Tensor | None = None) -> Memory:
        """A whole sequence at once, (batch, token, width). Nothing attends to a token that is not `present`."""
        places = torch.arange(tokens.shape[1], device=tokens.device)[None]
        slots = places if present is None else places.where(present, EMPTY)
        pairs, bias = [], self._bias(places, slots)
        for block in self.blocks:
            pairs.append(block.pair(tokens))
            if block is not self.blocks[-1]:  # whose outputs only queries need
                tokens = block(tokens, pairs[-1], bias)
        return Memory(pairs, slots.expand(len(tokens), -1))

    def answer(self, queries: Tensor, places: Tensor, memory: Memory) -> Tensor:
        """Queries (batch, query, width) at their places (batch, query), to outputs of the same shape."""
        bias = self._bias(places, memory.places)
        for block, pair in zip(self.blocks, memory.pairs, strict=True):
            queries = block(queries, pair, bias)
        return self.norm(queries)

    def cache(self, batch: int, prompt: Memory | None = None) -> Memory:
        """Room for the window, after a prompt of `pinned` tokens."""
        heads, slots = len(self.slopes), self.pinned + self.window
        pairs = [self.slopes.new_zeros(2, batch, heads, slots, self.width // heads) for _ in self.blocks]
        cache = Memory(pairs, torch.full((batch, slots), EMPTY, device=self.slopes.device))
        if prompt is not None:
            cache.places[:, : self.pinned] = prompt.places
            for room, pair in zip(pairs, prompt.pairs, strict=True):
                room[..., : self.pinned, :] = pair
        return cache

    def append(self, cache: Memory, tokens: Tensor, places: Tensor, which: Tensor) -> None:
        """One more token (batch, width) in the rows that `which` marks. It replaces the one that leaves the window."""
        tokens, bias = tokens[:, None], self._bias(places[:, None], cache.places)
        rows = which.nonzero()[:, 0]
        slots = self.pinned + (places[rows] - self.pinned) % self.window
        for block, kept in zip(self.blocks, cache.pairs, strict=True):
            pair = block.pair(tokens)
            if block is not self.blocks[-1]:
                tokens = block(tokens, kept, bias)
            kept[:, rows, :, slots] = pair[:, rows, :, 0].transpose(0, 1)
        cache.places[rows, slots] = places[rows]

    def _bias(self, places: Tensor, slots: Tensor) -> Tensor:
        """What attention adds to its scores: (batch, head, place, 1 + slot)."""
        slots = slots[:, None]
        between = places[..., None] - slots - 1
        distances = between * (slots >= self.pinned)
        is_hidden = (slots == EMPTY) | (between < 0) | (distances >= self.window)
        penalties = distances.to(self.slopes.dtype).masked_fill(is_hidden, torch.inf)
        return -self.slopes * functional.pad(penalties, (1, 0))[:, None]
