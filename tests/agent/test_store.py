import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import labelled_store, random_store, small_method

from cdcwm_agent.data.batches import Batch, InnerWindows, OnwardWindows
from cdcwm_agent.data.store import Store
from cdcwm_agent.data.table import Table
from cdcwm_agent.runs.config import configure


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.integers(1, 8), min_size=1, max_size=4), min_size=1, max_size=3),
    st.integers(1, 6),
    st.booleans(),
)
def test_no_window_crosses_an_episodes_end(lengths_by_task, horizon, onward):
    torch.manual_seed(0)
    lengths = [length for each in lengths_by_task for length in each]
    data = labelled_store(lengths, [task for task, each in enumerate(lengths_by_task) for _ in each])
    tasks, request = data.draw_tasks(4), (OnwardWindows if onward else InnerWindows)(30, horizon)
    (observations, actions, rewards, following), terminated, valid = request(data, Batch(tasks=tasks))
    task, episode, step = observations.long().unbind(-1)
    length = torch.tensor(lengths)[episode]

    assert (task == tasks[:, None]).all() and (episode == episode[0]).all() and (step < length).all()
    assert (following - observations == torch.tensor([0, 0, 1])).all()
    assert (actions[..., 0] == step).all() and (rewards == step).all()
    assert (step.diff(dim=0) == valid[1:]).all() and valid[0].all()
    assert (terminated == (step == length - 1) & (episode % 2 == 1)).all()
    assert onward or (valid.sum(0) == length[0].clamp(max=horizon)).all()


def test_transitions_are_uniform_over_a_task():
    torch.manual_seed(0)
    data = labelled_store([1, 5, 2, 3], [0, 0, 0, 1])
    for from_episodes in (0, 1):
        drawn = data.transitions(torch.zeros(4000, dtype=torch.long), 4, from_episodes).observations
        _, counts = drawn.flatten(0, 1).unique(dim=0, return_counts=True)
        assert len(counts) == 8 and (counts - 2000).abs().max() < 300
        assert (drawn[..., 1] == drawn[:, :1, 1]).all() == bool(from_episodes)


def test_episodes_join_end_to_end():
    data = labelled_store([2, 1, 3], [0, 0, 0])
    joined = data.consecutive(torch.tensor([[0, 1], [2, 1]]))
    assert joined.steps.observations[:, 0, 1:].tolist() == [[0, 0], [0, 1], [2, 0], [2, 1], [2, 2]]
    assert joined.valid.sum(0).tolist() == [5, 2]
    assert data.rows_of(0).tolist() == [0, 1, 3, 5, 6, 7]


def test_a_time_limit_bootstraps_and_a_termination_does_not():  # 14
    learner = small_method("focal", policy={"td_steps": 3, "discount": 0.5, "reward_scale": 2.0})[0].learner
    data = labelled_store([5, 5], [0, 0])
    windows = data.windows_at(torch.tensor([[0, 0, 1, 1]]), torch.tensor([[1, 3, 1, 3]]), 3)
    batch = learner.experience(windows, torch.zeros(1, 5), lambda observations: observations)
    assert batch.rewards.tolist() == [2 * (1 + 2 / 2 + 3 / 4), 2 * (3 + 4 / 2)] * 2
    assert batch.discounts.tolist() == [1 / 8, 1 / 4, 1 / 8, 0]
    assert batch.next_states[:, 2].tolist() == [4, 5, 4, 5]


def test_statistics_ignore_the_rows_that_only_end_an_episode():
    data = random_store()
    for name in ("actions", "rewards"):
        data.table[name][data.first_rows + data.lengths] = 0
    rewards = torch.cat([data.at(data.rows_of(task)).rewards for task in range(3)])
    problem = data.problem(True)
    torch.testing.assert_close(
        torch.tensor([problem.reward_std, problem.reward_mean]), torch.stack(torch.std_mean(rewards, correction=0))
    )
    torch.testing.assert_close(torch.tensor(problem.observation_mean), data.observations.mean(0))


@pytest.mark.parametrize("favour", [3.0, -3.0, -500.0])
def test_favoured_steps_follow_their_episodes_ranks(favour):
    torch.manual_seed(0)
    lengths, shares_above = torch.tensor([4, 2, 5, 2]), torch.tensor([1, 2, 0, 2]) / 4  # returns grow with length
    data = labelled_store([9, *lengths.tolist()], [0, 1, 1, 1, 1])
    drawn = OnwardWindows(40_000, 1, favour)(data, Batch(tasks=torch.tensor([1]))).steps.observations[0, 0].long()
    chances = (-favour * shares_above).softmax(0)
    expected = (chances / (chances @ lengths.float()))[:, None] * (torch.arange(5) < lengths[:, None])
    frequencies = ((drawn[:, 1] - 1) * 5 + drawn[:, 2]).bincount(minlength=20).view(4, 5) / len(drawn)
    torch.testing.assert_close(frequencies, expected, atol=0.007, rtol=0)


def test_poor_contexts_come_from_one_of_the_worst_episodes():
    method, _ = small_method("focal", poor_contexts=0.5)
    data = labelled_store(list(range(20, 60)), [0] * 40)
    episodes = method.contexts(True)(data, Batch(tasks=torch.zeros(400, dtype=torch.long))).observations[..., 1]
    assert (episodes[:200] == episodes[:200, :1]).all() and episodes[:200].mean() < 4
    assert episodes[200:].mean() > 20


@pytest.mark.parametrize(
    ("length", "asked", "usual", "poor"), [(12, 1, 1, 1), (11, 1, 2, 2), (3, 2, 4, 4), (6, 3, 3, 2), (3, 0, 12, 4)]
)
def test_a_filled_context_comes_from_as_many_episodes_as_would_fill_it(length, asked, usual, poor):
    torch.manual_seed(0)
    data = labelled_store([length] * 200, [0] * 200)
    model = {"context_size": 12, "context_episodes": asked, "poor_contexts": 0.5, "fills_contexts": True}
    method = configure(method="focal", preset="smoke", model=model).make_method(data.problem(True))
    contexts = method.contexts(True)(data, Batch(tasks=torch.zeros(100, dtype=torch.long))).observations[..., 1]
    counts = [len(episodes.unique()) for episodes in contexts]
    assert (max(counts[:50]), max(counts[50:])) == (poor, usual)


def test_columns_keep_their_own_types_in_a_batch():
    steps = torch.arange(7)
    observations, actions = torch.stack([steps, -steps], 1).float(), (steps[:, None] + 2**40)
    table = Table.of(observations=observations, actions=actions, rewards=steps / 2)
    data = Store(table, torch.tensor([2, 3]), torch.tensor([False, True]), torch.tensor([0, 1])).to(torch.device("cpu"))
    drawn = data.windows(torch.tensor([0, 1, 1]), 4, 2).steps
    rows = drawn.observations[..., 0].long()
    assert drawn.actions.dtype == torch.int64 and torch.equal(drawn.actions, actions[rows])
    assert torch.equal(drawn.rewards, rows / 2) and torch.equal(drawn.next_observations, observations[rows + 1])
    assert (data.problem(False).observation_mean, data.problem(False).action_size) == ([3, -3], 1)
