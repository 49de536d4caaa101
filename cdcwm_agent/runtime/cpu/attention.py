"""Attention over short sequences, one head at a time, so that each stays in the nearest cache."""

from typing import Any

import numpy as np
import torch
from numpy import float32
from torch import Tensor

from cdcwm_agent.networks.transformer import Block
from cdcwm_agent.runtime.cpu.cache import compiled
from cdcwm_agent.runtime.cpu.calling import arrays, over_rows, suits_kernels
from cdcwm_agent.runtime.cpu.elementary import ONE, ZERO, Floats, exp, vectorise_freely
from cdcwm_agent.runtime.cpu.products import small_product

MOST_MULTIPLICATIONS = 2**18  # in one head's scores; beyond that, torch's way in blocks is as quick
FEWEST_QUERIES = 8  # since loops are vectorised over queries


class FusedBlock(Block):
    def attend(self, queries: Tensor, pair: Tensor, bias: Tensor) -> Tensor:
        (batch, count, _), (*_, slots, entries) = queries.shape, pair.shape
        is_short = count >= FEWEST_QUERIES and 0 < count * slots * entries <= MOST_MULTIPLICATIONS
        if not is_short or bias.requires_grad or not suits_kernels(queries, queries.numel()):
            return super().attend(queries, pair, bias)
        # Kernels check no bounds, and `expand` does.
        pair, bias = pair.expand(2, batch, self.heads, -1, -1), bias.expand(batch, self.heads, count, 1 + slots)
        queries = queries.unflatten(-1, (self.heads, entries))
        return _Attention.apply(queries, pair.permute(1, 3, 0, 2, 4), bias).flatten(2)


class _Attention(torch.autograd.Function):
    """Queries are (batch, query, head, entry), and pairs (batch, slot, 2, head, entry).

    As torch's own attention on a CPU, it has no second-order gradient.
    """

    @staticmethod
    def forward(ctx: Any, queries: Tensor, pairs: Tensor, bias: Tensor) -> Tensor:
        (batch, count, heads, _), slots = queries.shape, pairs.shape[1]
        shares, out = torch.empty(batch, heads, slots, count), torch.empty(queries.shape)
        over_rows(attend, *arrays(shares, queries, pairs, out), bias.numpy())
        ctx.save_for_backward(shares, queries, pairs)
        return out

    @staticmethod
    def backward(ctx: Any, by_out: Tensor) -> tuple[Tensor, Tensor, None]:
        if torch.is_grad_enabled():
            raise RuntimeError("Attention on a CPU has no second-order gradient.")
        shares, queries, pairs = ctx.saved_tensors
        by_queries, by_pairs = torch.empty(queries.shape), torch.empty(pairs.shape)
        over_rows(attend_backward, *arrays(shares, queries, pairs, by_out, by_queries, by_pairs))
        return by_queries, by_pairs, None


@compiled
def attend(first: int, last: int, shares: Floats, queries: Floats, pairs: Floats, out: Floats, bias: Floats) -> None:
    """Fills `out`, and `shares` with the softmax, (batch, head, slot, query). The bias has a blank slot in front."""
    vectorise_freely()
    _, heads, slots, count = shares.shape
    peaks, totals = np.empty(count, float32), np.empty(count, float32)
    scale = ONE / np.sqrt(float32(queries.shape[3]))
    for row in range(first, last):
        both, added = pairs[row].reshape(slots, 2 * heads, -1), bias[row]
        for head in range(heads):
            scores, kept = small_product(_part(both, head), _part(queries[row], head).T), shares[row, head]
            for query in range(count):
                peaks[query] = added[head, query, 0]
                for slot in range(slots):
                    kept[slot, query] = added[head, query, slot + 1]
            for slot in range(slots):
                for query in range(count):
                    scores[slot, query] = scale * scores[slot, query] + kept[slot, query]
                    peaks[query] = max(peaks[query], scores[slot, query])
            for query in range(count):
                totals[query] = exp(added[head, query, 0] - peaks[query])
            for slot in range(slots):
                for query in range(count):
                    below = scores[slot, query] - peaks[query]
                    kept[slot, query] = ZERO if below < -50 else exp(below)  # so a hidden slot has no say at all
                    totals[query] += kept[slot, query]
            for query in range(count):
                totals[query] = ONE / totals[query]
            for slot in range(slots):
                for query in range(count):
                    kept[slot, query] *= totals[query]
            _put(out[row], head, small_product(kept.T, _part(both, heads + head)))


@compiled
def attend_backward(
    first: int,
    last: int,
    shares: Floats,
    queries: Floats,
    pairs: Floats,
    by_out: Floats,
    by_queries: Floats,
    by_pairs: Floats,
) -> None:
    vectorise_freely()
    _, heads, slots, count = shares.shape
    means, scale = np.empty(count, float32), ONE / np.sqrt(float32(queries.shape[3]))
    for row in range(first, last):
        both, by_both = pairs[row].reshape(slots, 2 * heads, -1), by_pairs[row].reshape(slots, 2 * heads, -1)
        for head in range(heads):
            kept, pull = shares[row, head], _part(by_out[row], head)
            _put(by_both, heads + head, small_product(kept, pull))
            by_scores = small_product(_part(both, heads + head), pull.T)
            means[:] = ZERO
            for slot in range(slots):
                for query in range(count):
                    means[query] += kept[slot, query] * by_scores[slot, query]
            for slot in range(slots):
                for query in range(count):
                    by_scores[slot, query] = scale * kept[slot, query] * (by_scores[slot, query] - means[query])
            _put(by_both, head, small_product(by_scores, _part(queries[row], head)))
            _put(by_queries[row], head, small_product(by_scores.T, _part(both, head)))


@compiled
def _part(whole: Floats, head: int) -> Floats:
    """A contiguous copy of `whole[:, head]`, which is quicker than Numba's own."""
    vectorise_freely()
    part = np.empty((len(whole), whole.shape[2]), float32)
    for row in range(len(part)):
        for entry in range(part.shape[1]):
            part[row, entry] = whole[row, head, entry]
    return part


@compiled
def _put(whole: Floats, head: int, part: Floats) -> None:
    vectorise_freely()
    for row in range(len(part)):
        for entry in range(part.shape[1]):
            whole[row, head, entry] = part[row, entry]
