"""The forward and backward passes of a normalised network, on arrays."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from cdcwm_agent.runtime.cpu.cache import compiled
from cdcwm_agent.runtime.cpu.calling import over_rows
from cdcwm_agent.runtime.cpu.elementary import ONE, TWO, ZERO, Floats, empty, exp, vectorise_freely
from cdcwm_agent.runtime.cpu.products import is_small, product, small_product

NORM_EPSILON = float32(1e-5)  # that of nn.LayerNorm

Tape = tuple[tuple[Floats, ...], ...]  # each hidden layer's output, normalised rows, slopes and scales


class Layers:
    """Views of a network's parameters, in their order. Inputs and outputs are (row, entry)."""

    def __init__(self, parameters: list[Floats], mish: bool) -> None:
        self.mish, self._last = mish, tuple(parameters[-2:])
        self._hidden = tuple(tuple(parameters[start : start + 4]) for start in range(0, len(parameters) - 2, 4))
        self._largest = max((weight.shape for weight in parameters[::4]), key=lambda shape: shape[0] * shape[1])

    def forward(self, x: Floats, records: bool) -> tuple[Floats, Tape]:
        out, tape = self._passes(x).forward(x, self._hidden, self._last, self.mish, records)
        return out, tuple(tape)

    def backward(
        self, x: Floats, tape: Tape, by_output: Floats, to_input: bool, to_parameters: bool = True
    ) -> tuple[Floats, list[Floats]]:
        """The gradients of the input and of the parameters. One that is not asked for is meaningless."""
        backward = self._passes(x).backward
        by_input, hidden, last = backward(x, self._hidden, self._last, tape, by_output, to_input, to_parameters)
        return by_input, [each for layer in (*hidden, last) for each in layer]

    def _passes(self, x: Floats) -> "_Passes":
        return _AS_KERNELS if is_small(len(x), *self._largest) else _IN_PYTHON


class _Passes(NamedTuple):
    forward: Callable[..., Any]
    backward: Callable[..., Any]


def _passes_with(multiply: Any, finish: Any, finish_backward: Any) -> _Passes:
    """A small network's pass is one kernel. A large one's is the same code in Python, with torch's products."""

    def forward(x: Floats, hidden: Any, last: Any, mish: bool, records: bool) -> Any:
        tape = []
        for weight, bias, gain, shift in hidden:
            x = multiply(x, weight.T)
            normalised, slopes, scales = _room(x, records)
            finish(x, bias, gain, shift, mish, normalised, slopes, scales)
            tape.append((x, normalised, slopes, scales))
        x = multiply(x, last[0].T)
        _add_to_rows(x, last[1])
        return x, tape if records else tape[:0]

    def backward(x: Floats, hidden: Any, last: Any, tape: Any, gradient: Floats, to_input: bool, to_all: bool) -> Any:
        by_hidden, by_last = [], (multiply(gradient.T, tape[-1][0]) if to_all else gradient, _sum_of_rows(gradient))
        gradient = multiply(gradient, last[0])
        for depth in range(len(hidden) - 1, -1, -1):
            (weight, _, gain, _), (_, normalised, slopes, scales) = hidden[depth], tape[depth]
            by_bias, by_gain, by_shift = finish_backward(gradient, gain, normalised, slopes, scales)
            if to_all:
                by_weight = multiply(gradient.T, tape[depth - 1][0] if depth else x)
                by_hidden.append((by_weight, by_bias, by_gain, by_shift))
            if depth or to_input:
                gradient = multiply(gradient, weight)
        return gradient, by_hidden[::-1], by_last

    return _Passes(forward, backward)


@compiled
def _room(x: Floats, records: bool) -> tuple[Floats, Floats, Floats]:
    rows = len(x) if records else 0
    return empty(rows, x.shape[1]), empty(rows, x.shape[1]), np.empty(len(x), float32)


@compiled
def _add_to_rows(x: Floats, bias: Floats) -> None:
    for row in range(len(x)):
        for unit in range(x.shape[1]):
            x[row, unit] += bias[unit]


@compiled
def _sum_of_rows(x: Floats) -> Floats:
    sums = np.zeros(x.shape[1], float32)
    for row in range(len(x)):
        for unit in range(x.shape[1]):
            sums[unit] += x[row, unit]
    return sums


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
    normalised: Floats,
    slopes: Floats,
    scales: Floats,
) -> None:
    """Bias, LayerNorm and activation of the products x, (row, unit), in place.

    The last three get what a backward pass needs: `scales` 1 / σ, and the others their numbers unless they are empty.
    """
    vectorise_freely()
    rows, width = range(np.uintp(first), np.uintp(last)), x.shape[1]
    # One stage at a time over all rows, so that no row waits for its own sum.
    for row in rows:
        total = ZERO
        for unit in range(width):
            total += x[row, unit] + bias[unit]
        scales[row] = total / float32(width)
    for row in rows:
        mean, total = scales[row], ZERO
        for unit in range(width):
            x[row, unit] += bias[unit] - mean
            total += x[row, unit] * x[row, unit]
        scales[row] = total / float32(width)
    for row in rows:
        scales[row] = ONE / np.sqrt(scales[row] + NORM_EPSILON)
    for row in rows:
        if slopes.size:
            for unit in range(width):
                normalised[row, unit] = x[row, unit] * scales[row]
                x[row, unit], slopes[row, unit] = activation(normalised[row, unit] * gain[unit] + shift[unit], mish)
        else:
            for unit in range(width):
                x[row, unit] = activation(x[row, unit] * scales[row] * gain[unit] + shift[unit], mish)[0]


@compiled
def finish_layer_backward(
    first: int, last: int, gradient: Floats, gain: Floats, normalised: Floats, slopes: Floats, scales: Floats
) -> tuple[Floats, Floats, Floats]:
    """Turns the output's gradient into the products', in place. Returns those of the bias, the gain and the shift."""
    vectorise_freely()
    width = gradient.shape[1]
    by_bias, by_gain, by_shift = np.zeros(width, float32), np.zeros(width, float32), np.zeros(width, float32)
    for row in range(np.uintp(first), np.uintp(last)):
        mean = alignment = ZERO
        for unit in range(width):
            pull = gradient[row, unit] * slopes[row, unit]
            by_shift[unit] += pull
            by_gain[unit] += pull * normalised[row, unit]
            gradient[row, unit] = pull * gain[unit]
            mean += gradient[row, unit]
            alignment += gradient[row, unit] * normalised[row, unit]
        mean, alignment = mean / float32(width), alignment / float32(width)
        for unit in range(width):
            gradient[row, unit] = scales[row] * (gradient[row, unit] - mean - normalised[row, unit] * alignment)
            by_bias[unit] += gradient[row, unit]
    return by_bias, by_gain, by_shift


@compiled
def _finish(x: Floats, *others: Any) -> None:
    finish_layer(0, len(x), x, *others)


@compiled
def _finish_backward(gradient: Floats, *others: Any) -> Any:
    return finish_layer_backward(0, len(gradient), gradient, *others)


def _finish_backward_in_threads(*arguments: Any) -> Any:
    return functools.reduce(np.add, over_rows(finish_layer_backward, *arguments))


_AS_KERNELS = _Passes(*map(compiled, _passes_with(small_product, _finish, _finish_backward)))
_IN_PYTHON = _passes_with(product, functools.partial(over_rows, finish_layer), _finish_backward_in_threads)
