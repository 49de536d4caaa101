"""The shared transformer and its batches, against loops that follow their definitions."""

import numpy as np
import pytest
import torch
from toys import labelled_store

from cdcwm_agent.data.batches import Batch
from cdcwm_agent.data.sequences import ThinnedHistories, WithReturns
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.beliefs.reservoir import Reservoir
from cdcwm_agent.networks.mlp import Architecture
from cdcwm_agent.networks.transformer import Transformer

WIDTH, HEADS, WINDOW, LENGTH = 8, 2, 3, 14


def transformer(pinned):
    torch.manual_seed(0)
    return Transformer(Architecture("relu", "fan-in", 1.0), WIDTH, HEADS, 3, 16, WINDOW, pinned).requires_grad_(False)


def by_loops(network, tokens, present, query, place):
    """One sequence, one row and one head at a time."""
    rows, places, pinned, size = [*tokens, query], [*range(len(tokens)), place], network.pinned, WIDTH // HEADS
    for block in network.blocks:
        normed = [block.attention_norm(row) for row in rows]
        pairs = [block.key_and_value(row).view(2, HEADS, size) for row in normed]
        for i, at in enumerate(places):
            seen, heads = [j for j in range(at) if present[j] and (j < pinned or at - j <= WINDOW)], []
            for head, asked in enumerate(block.query(normed[i]).view(HEADS, size)):
                slope = 2 ** (-8 * (head + 1) / HEADS)
                scores = [asked @ pairs[j][0, head] / size**0.5 - slope * (j >= pinned) * (at - j - 1) for j in seen]
                weights = torch.tensor([0.0, *scores]).softmax(0)[1:]
                heads.append(
                    sum((w * pairs[j][1, head] for w, j in zip(weights, seen, strict=True)), torch.zeros(size))
                )
            rows[i] = rows[i] + block.output(torch.cat(heads))
            rows[i] = rows[i] + block.feed_forward(block.feed_forward_norm(rows[i]))
    return network.norm(rows[-1])


@pytest.mark.parametrize("pinned", [0, 2])
def test_attention_is_banded_and_relative(pinned):
    network, tokens, queries = transformer(pinned), torch.randn(1, LENGTH, WIDTH), torch.randn(1, 3, WIDTH)
    present, places = torch.arange(LENGTH)[None] != 1, torch.tensor([[0, 4, LENGTH]])
    expected = [by_loops(network, tokens[0], present[0], *each) for each in zip(queries[0], places[0], strict=True)]
    found = network.answer(queries, places, network.remember(tokens, present))
    torch.testing.assert_close(found[0], torch.stack(expected))


@pytest.mark.parametrize("pinned", [0, 2])
def test_the_cache_is_exact_as_the_window_slides_and_copies_fall_behind(pinned):
    network, (tokens, queries) = transformer(pinned), torch.randn(2, 3, LENGTH, WIDTH)
    whole, rows = network.remember(tokens), torch.arange(3)
    cache, places = network.cache(3, network.remember(tokens[:, :pinned]) if pinned else None), torch.full((3,), pinned)
    while places.max() < LENGTH:
        asked = queries[rows, places, None], places[:, None]
        torch.testing.assert_close(network.answer(*asked, cache), network.answer(*asked, whole))
        which = torch.rand(3) < torch.tensor([1.0, 0.6, 0.0])
        network.append(cache, tokens[rows, places], places, which)
        places = places + which


@pytest.mark.parametrize("pinned", [0, 2])
def test_no_token_and_no_query_sees_its_future(pinned):
    network, (tokens, queries) = transformer(pinned), torch.randn(2, 1, LENGTH, WIDTH)
    places = torch.arange(LENGTH)[None]
    before = network.answer(queries, places, network.remember(tokens))[0]
    for changed in range(LENGTH - 1):
        other = tokens.clone()
        other[0, changed] = torch.randn(WIDTH)
        differs = (network.answer(queries, places, network.remember(other))[0] != before).any(-1)
        assert not differs[: changed + 1].any() and differs[changed + 1]


LENGTHS, TASKS = (7, 1, 4, 9, 2, 6, 5), (0, 0, 0, 0, 1, 1, 2)  # a longer episode earns more


@pytest.mark.parametrize("stride, tokens", [(1, 5), (3, 4), (3, 12), (10, 2)])
@pytest.mark.parametrize("is_history", [False, True])
def test_thinned_histories_are_ordered_and_count_the_tokens_before_each_query(stride, tokens, is_history):
    torch.manual_seed(0)
    data, tasks = labelled_store(LENGTHS, TASKS), torch.arange(60) % 3
    data.is_history = is_history
    history = ThinnedHistories(3, stride, tokens, 6, 2, favour=2.0, poor_share=0.25)(data, Batch(tasks=tasks))
    steps, changes = history.windows.steps, 0
    ends = (history.queries, steps.observations[0]), (history.after, steps.next_observations[-1])
    for row, task in enumerate(tasks):
        owners, episodes, times = history.tokens.observations[row].long().T
        assert (owners == task).all() and torch.equal(times, history.kept.times[row]) and not (times % stride).any()
        order = (episodes if is_history else torch.tensor(LENGTHS)[episodes]).diff()
        assert (order >= 0).all()
        changes += order.count_nonzero()
        for moments, observations in ends:
            assert torch.equal(data.observations[moments.rows[row]], observations[row])
            assert torch.equal(moments.times[row], observations[row, :, 2].long())
            for (_, episode, time), place in zip(observations[row], moments.places[row], strict=True):
                if time and 0 < place < tokens:  # its latest token is the last one kept before it
                    assert (episodes[place - 1], times[place - 1]) == (episode, (time - 1) // stride * stride)
                elif place < tokens:
                    assert (episodes[place], times[place]) == (episode, time)
    assert changes > 3


def test_queries_cover_every_step_and_favour_good_episodes():
    torch.manual_seed(0)
    data, batch = labelled_store((4, 8), (0, 0)), Batch(tasks=torch.zeros(400, dtype=torch.long))

    def drawn(favour):
        windows = ThinnedHistories(2, 3, 6, 16, favour=favour)(data, batch).windows
        return windows.steps.observations[0, ..., 1:].flatten(0, 1)

    assert len(drawn(0.0).unique(dim=0)) == 12 and drawn(0.0)[:, 0].mean() < 0.8 and drawn(16.0)[:, 0].mean() > 0.99


@pytest.mark.parametrize("sees_terminations", [False, True])
def test_returns_to_go(sees_terminations):
    request = WithReturns(8, 0.5, episodes=2, poor_share=0.3, sees_terminations=sees_terminations)
    drawn = request(labelled_store(LENGTHS, TASKS), Batch(tasks=torch.arange(6) % 3))
    for index in np.ndindex(6, 8):
        task, episode, time = drawn.steps.observations[index].long().tolist()
        left, terminated = LENGTHS[episode] - time, sees_terminations and episode % 2
        assert task == index[0] % 3 and drawn.last_observations[index].tolist() == [task, episode, LENGTHS[episode]]
        assert drawn.to_go[index] == sum(0.5**n * (time + n) for n in range(left))
        assert drawn.discounts[index] == (0 if terminated else 0.5**left)


def test_a_reservoir_is_spread_over_all_that_was_seen():
    reservoir = Reservoir(labelled_store(LENGTHS, TASKS).problem(False), 2, 32, torch.device("cpu"))
    for time in range(600):
        step = Transitions(torch.zeros(2, 3), torch.zeros(2, 1), torch.full((2,), float(time)), torch.zeros(2, 3))
        reservoir.add(step, torch.tensor([True, time < 5]))
    assert torch.histc(reservoir.kept.rewards[0], 3, 0, 600).min() >= 6
    assert (reservoir.kept.rewards[0] < 32).sum() <= 4  # 1.7 on average
    assert reservoir.kept.rewards[1, reservoir.filled[1]].tolist() == [0, 1, 2, 3, 4]
