"""The loops behind the CPU backend. Numba compiles each on its first call, and needs no C compiler.

Arrays are contiguous float32. A kernel works on the rows from `first` up to `last`, so that threads can share a batch.
"""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy import float32, int32, uint32
from numpy.typing import NDArray

from cdcwm_agent.runtime.kernel_cache import compiled

Floats = NDArray[float32]

ZERO, ONE, TWO = float32(0), float32(1), float32(2)  # Python's floats would make the arithmetic float64
LOG_2 = float32(np.log(2))
NORM_EPSILON = float32(1e-5)  # that of nn.LayerNorm


def _prefer_wide_vectors(typing_context: Any) -> Any:
    """Lets the calling kernel use AVX-512 where there is any; LLVM would stop at half of its width."""

    def mark(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return numba.void(), mark


_widest_vectors: Any = intrinsic(_prefer_wide_vectors)


@compiled
def exp(x: float32) -> float32:
    """2ⁿ times a Taylor series. libm's would stop a loop from vectorising."""
    x = min(max(x, float32(-60)), float32(60))  # further out, products become subnormal and slow
    n = np.rint(x / LOG_2)
    r = x - n * LOG_2
    series = float32(1 / 24) + r * (float32(1 / 120) + r * float32(1 / 720))
    series = ONE + r * (ONE + r * (float32(1 / 2) + r * (float32(1 / 6) + r * series)))
    return series * int32((int32(n) + 127) << 23).view(float32)


@compiled
def log(x: float32) -> float32:
    """For x = 2ⁿ·m with m near 1, n·log 2 + 2·artanh((m − 1) / (m + 1))."""
    bits = float32(x).view(int32)
    n = int32(int32(bits - 0x3F3504F3) >> 23)  # the bits of √½
    m = int32(bits - (n << 23)).view(float32)
    s = (m - ONE) / (m + ONE)
    series = TWO + s * s * (float32(2 / 3) + s * s * (float32(2 / 5) + s * s * float32(2 / 7)))
    return float32(n) * LOG_2 + s * series


@compiled
def uniform(seed: int, position: int) -> float32:
    """A number in (0, 1) from MurmurHash3's mixer, so that a backward pass can draw it again."""
    bits = uint32(uint32(seed) + uint32(position) * uint32(0x9E3779B9))
    bits = uint32(uint32(bits ^ (bits >> uint32(16))) * uint32(0x85EBCA6B))
    bits = uint32(uint32(bits ^ (bits >> uint32(13))) * uint32(0xC2B2AE35))
    return (float32(int32(bits >> uint32(9))) + float32(0.5)) * float32(2**-23)


@compiled
def activation(u: float32, mish: bool) -> tuple[float32, float32]:
    """SiLU or Mish, and its slope. With s = sigmoid(u) and q = s·(2 − s), tanh(softplus(u)) is q / (2 − q)."""
    s = ONE / (ONE + exp(-u))
    if not mish:
        return u * s, s + u * s * (ONE - s)
    q = s * (TWO - s)
    gate = q / (TWO - q)
    return u * gate, gate + u * s * (ONE - gate * gate)


@compiled
def finish_layer(
    first: int,
    last: int,
    x: Floats,
    bias: Floats,
    gain: Floats,
    shift: Floats,
    mish: bool,
    scales: Floats,
    kept: Floats,
) -> None:
    """Bias, LayerNorm and activation of the products x, (row, unit), in place.

    For a backward pass, `scales` gets 1 / σ and `kept`, unless it is empty, the normalised rows.
    """
    _widest_vectors()
    width = x.shape[1]
    for row in range(first, last):
        mean = variance = ZERO
        for unit in range(width):
            mean += x[row, unit] + bias[unit]
        mean /= float32(width)
        for unit in range(width):
            x[row, unit] += bias[unit] - mean
            variance += x[row, unit] * x[row, unit]
        scales[row] = ONE / np.sqrt(variance / float32(width) + NORM_EPSILON)
    for row in range(first, last):
        scale = scales[row]
        if kept.size:
            for unit in range(width):
                kept[row, unit] = x[row, unit] * scale
        for unit in range(width):
            x[row, unit] = activation(x[row, unit] * scale * gain[unit] + shift[unit], mish)[0]


@compiled
def finish_layer_backward(
    first: int, last: int, gradient: Floats, normalised: Floats, gain: Floats, shift: Floats, mish: bool, scales: Floats
) -> Floats:
    """Turns the output's gradient into the products', in place. Returns those of the bias, the gain and the shift."""
    _widest_vectors()
    width = gradient.shape[1]
    sums = np.zeros((3, width), float32)
    by_bias, by_gain, by_shift = sums[0], sums[1], sums[2]
    for row in range(first, last):
        for unit in range(width):
            gradient[row, unit] *= activation(normalised[row, unit] * gain[unit] + shift[unit], mish)[1]
        mean = alignment = ZERO
        for unit in range(width):
            mean += gradient[row, unit] * gain[unit]
            alignment += gradient[row, unit] * gain[unit] * normalised[row, unit]
        mean, alignment, scale = mean / float32(width), alignment / float32(width), scales[row]
        for unit in range(width):
            by_gain[unit] += gradient[row, unit] * normalised[row, unit]
            by_shift[unit] += gradient[row, unit]
        for unit in range(width):
            gradient[row, unit] = scale * (gradient[row, unit] * gain[unit] - mean - normalised[row, unit] * alignment)
            by_bias[unit] += gradient[row, unit]
    return sums


@compiled
def quantise(first: int, last: int, x: Floats, half_widths: Floats, out: Floats) -> None:
    """FSQ of (row, channel, codebook) numbers, with tanh(x) = 2·sigmoid(2x) − 1."""
    for row in range(first, last):
        for channel in range(x.shape[1]):
            half_width = half_widths[channel, 0]
            for book in range(x.shape[2]):
                bounded = TWO / (ONE + exp(-TWO * x[row, channel, book])) - ONE
                out[row, channel, book] = np.rint(bounded * half_width) / half_width


@compiled
def odds_of(logits: Floats, peaks: Floats, odds: Floats, totals: Floats) -> None:
    """An unnormalised softmax over the codes of (code, codebook) logits."""
    _widest_vectors()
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
    _widest_vectors()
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
    _widest_vectors()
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
    _widest_vectors()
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
