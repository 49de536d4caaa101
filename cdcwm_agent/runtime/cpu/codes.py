"""C-DCWM's codes: rounding into them, and scoring and sampling the next ones."""

from typing import Any

import numpy as np
import torch
from numpy import float32, int32
from numpy.typing import NDArray
from torch import Tensor

from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.shipped.cdcwm.latents import Categorical
from cdcwm_agent.networks.fsq import FSQ
from cdcwm_agent.runtime.cpu.cache import compiled
from cdcwm_agent.runtime.cpu.calling import arrays, over_rows, suits_kernels
from cdcwm_agent.runtime.cpu.elementary import ONE, ZERO, Floats, exp, log, tanh, uniform, vectorise_freely


class FusedCategorical(Categorical):
    def step(self, latent: Tensor, output: Tensor, target: Tensor, last: bool) -> tuple[Tensor, Tensor]:
        if not suits_kernels(output, output.numel()):
            return super().step(latent, output, target, last)
        codes = self.bound.indices(target).flatten(0, -2)
        logits = output.reshape(len(codes), self.bound.codes, -1)
        errors, drawn = ScoreAndSample.apply(logits, codes, self.bound.codebook, not last)
        return errors.view(latent.shape[:-1]), latent if last else drawn.view(latent.shape)


class FusedFSQ(FSQ):
    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad or not suits_kernels(x, x.numel()):
            return super().forward(x)
        grouped, out = x.reshape(-1, self.channels, x.shape[-1] // self.channels), torch.empty(x.shape)
        over_rows(quantise, *arrays(grouped, self.half_widths, out.view(grouped.shape)))
        return out


class ScoreAndSample(torch.autograd.Function):
    """Cross-entropy and a straight-through Gumbel-softmax sample, from one softmax.

    Logits (row, code, codebook), true codes (row, codebook) and the codebook (channel, code) give
    errors (row,) and the drawn codes (row, channel, codebook), which have no rows without `sample`.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, codes: Tensor, codebook: Tensor, sample: bool) -> tuple[Tensor, Tensor]:
        rows, _, books = logits.shape
        ctx.seed = noise_seed() if sample else 0
        ctx.save_for_backward(logits, codes, codebook)
        errors, drawn = torch.empty(rows), torch.empty(rows * sample, len(codebook), books)
        over_rows(score_and_sample, *arrays(logits, codes, codebook), ctx.seed, *arrays(errors, drawn))
        return errors, drawn

    @staticmethod
    def backward(ctx: Any, by_error: Tensor, by_drawn: Tensor) -> tuple[Tensor, None, None, None]:
        if torch.is_grad_enabled():
            raise UsageError(
                "The fast form of sampling codes has no second-order gradient. Give --model.arithmetic plain."
            )
        saved = ctx.saved_tensors
        gradient = torch.empty(saved[0].shape)
        over_rows(score_and_sample_backward, *arrays(*saved), ctx.seed, *arrays(by_error, by_drawn, gradient))
        return gradient, None, None, None


def noise_seed() -> int:
    """From torch's stream, so that resuming stays exact."""
    return int(torch.randint(2**32, ()))


@compiled
def quantise(first: int, last: int, x: Floats, half_widths: Floats, out: Floats) -> None:
    """FSQ of (row, channel, codebook) numbers."""
    for row in range(first, last):
        for channel in range(x.shape[1]):
            half_width = half_widths[channel, 0]
            for book in range(x.shape[2]):
                out[row, channel, book] = np.rint(tanh(x[row, channel, book]) * half_width) / half_width


@compiled
def odds_of(logits: Floats, peaks: Floats, odds: Floats, totals: Floats) -> None:
    """An unnormalised softmax over the codes of (code, codebook) logits."""
    vectorise_freely()
    codes, books = logits.shape
    peaks[:], totals[:] = -np.inf, ZERO
    for code in range(codes):
        for book in range(books):
            peaks[book] = max(peaks[book], logits[code, book])
    for code in range(codes):
        for book in range(books):
            odds[code, book] = exp(logits[code, book] - peaks[book])
            totals[book] += odds[code, book]


@compiled
def perturb(odds: Floats, seed: int, row: int, noisy: Floats) -> None:
    """Gumbel noise is −log E with E ~ Exp(1), so adding it to logits divides their odds by E."""
    vectorise_freely()
    flat, out = odds.reshape(-1), noisy.reshape(-1)
    for index in range(flat.size):
        out[index] = flat[index] / -log(uniform(seed, row * flat.size + index))


@compiled
def score_and_sample(
    first: int,
    last: int,
    logits: Floats,
    true_codes: NDArray[np.int64],
    codebook: Floats,
    seed: int,
    errors: Floats,
    drawn: Floats,
) -> None:
    """Logits (row, code, codebook) give `errors` (row,) and, unless it is empty, `drawn` (row, channel, codebook)."""
    vectorise_freely()
    _, codes, books = logits.shape
    odds, noisy = np.empty((codes, books), float32), np.empty((codes, books), float32)
    peaks, totals, choices = np.empty(books, float32), np.empty(books, float32), np.zeros(books, int32)
    for row in range(first, last):
        odds_of(logits[row], peaks, odds, totals)
        error = ZERO
        for book in range(books):
            error += log(totals[book]) + peaks[book] + ZERO * totals[book]  # the last term passes NaN on
        for book in range(books):
            error -= logits[row, true_codes[row, book], book]
        errors[row] = error / float32(books)
        if drawn.size:
            perturb(odds, seed, row, noisy)
            peaks[:] = ZERO
            for code in range(codes):
                for book in range(books):
                    choices[book] = int32(code) if noisy[code, book] > peaks[book] else choices[book]
                    peaks[book] = max(peaks[book], noisy[code, book])
            for channel in range(len(codebook)):
                for book in range(books):
                    drawn[row, channel, book] = codebook[channel, choices[book]]


@compiled
def score_and_sample_backward(
    first: int,
    last: int,
    logits: Floats,
    true_codes: NDArray[np.int64],
    codebook: Floats,
    seed: int,
    by_error: Floats,
    by_drawn: Floats,
    gradient: Floats,
) -> None:
    """The logits' gradient. Computing the softmaxes again is quicker than keeping them."""
    vectorise_freely()
    _, codes, books = logits.shape
    odds, noisy = np.empty((codes, books), float32), np.empty((codes, books), float32)
    peaks, totals, mean_pull = np.empty(books, float32), np.empty(books, float32), np.empty(books, float32)
    for row in range(first, last):
        odds_of(logits[row], peaks, odds, totals)
        weight, out = by_error[row] / float32(books), gradient[row]
        for book in range(books):
            totals[book] = weight / totals[book]
        for code in range(codes):
            for book in range(books):
                out[code, book] = odds[code, book] * totals[book]
        for book in range(books):
            out[true_codes[row, book], book] -= weight
        if not by_drawn.size:
            continue

        # Straight through the sample, into the noisy softmax.
        perturb(odds, seed, row, noisy)
        pull = odds
        totals[:], mean_pull[:] = ZERO, ZERO
        for code in range(codes):
            pull[code] = ZERO
            for channel in range(len(codebook)):
                level = codebook[channel, code]
                for book in range(books):
                    pull[code, book] += level * by_drawn[row, channel, book]
            for book in range(books):
                totals[book] += noisy[code, book]
                mean_pull[book] += noisy[code, book] * pull[code, book]
        for book in range(books):
            totals[book] = ONE / totals[book]
        for code in range(codes):
            for book in range(books):
                out[code, book] += (
                    noisy[code, book] * totals[book] * (pull[code, book] - mean_pull[book] * totals[book])
                )
