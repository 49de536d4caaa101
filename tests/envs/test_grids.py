"""The grid worlds, their teachers and the searchers, against versions of a few lines and against known optima."""

import itertools

import gymnasium
import numpy as np
import pytest

import contextual_envs
from contextual_envs import UsageError
from contextual_envs.teachers.searchers import searcher_returns
from contextual_envs.wrappers import ContextInObservation, Trials

# Each one's side, start and horizon.
FORMS = {"dark-room": (9, (4, 4), 20), "dark-room-large": (10, (0, 0), 100), "key-to-door": (9, (4, 4), 50)}
ROOMS = ["dark-room", "dark-room-large"]


def by_hand(name, task, actions):
    """(x, y, reward) after each action."""
    (side, (x, y), _), wanted = FORMS[name], np.reshape(list(task.values()), (-1, 2)).tolist()
    for action in actions:
        x = min(max(x + (action == 0) - (action == 1), 0), side - 1)
        y = min(max(y + (action == 2) - (action == 3), 0), side - 1)
        yield x, y, (pays := wanted[:1] == [[x, y]])
        wanted = wanted[pays and name == "key-to-door" :]


def every_task(name):
    family = contextual_envs.family(name)
    return [task for split in family.splits for task in family.tasks(split)]


def teachers_returns(name, tasks):
    family, teacher = contextual_envs.family(name), contextual_envs.teacher(name)
    envs, totals = gymnasium.make_vec(family.env_id, len(tasks), context=tasks), 0
    observations, _ = envs.reset(seed=0)
    for _ in range(family.horizon):
        observations, rewards, *_ = envs.step(teacher.act(observations, tasks))
        totals += rewards
    return totals


def told_optima(name, tasks):
    _, start, horizon = FORMS[name]
    return horizon + 1 - np.abs([np.subtract(list(task.values()), start) for task in tasks]).sum(1).clip(min=1)


@pytest.mark.parametrize("name", contextual_envs.suite("grids"))
def test_it_equals_a_version_of_a_few_lines(name):
    (side, start, horizon), rng, earned = FORMS[name], np.random.default_rng(0), set()
    env = contextual_envs.family(name).make()
    assert env.action_space == gymnasium.spaces.Discrete(5)
    assert env.observation_space == gymnasium.spaces.Box(0, side - 1, (2,))
    for task in every_task(name) * 2:
        observation, info = env.reset(options={"context": task})
        assert tuple(observation) == start and info["context"] == task
        actions = rng.integers(5, size=horizon).tolist()
        steps = list(map(env.step, actions))
        assert [(*seen, reward) for seen, reward, *_ in steps] == list(by_hand(name, task, actions))
        assert [step[2:4] for step in steps] == [(False, False)] * (horizon - 1) + [(False, True)]
        earned.add(sum(step[1] for step in steps))
    assert earned >= {0, 1, 2}


def test_the_door_pays_only_after_the_key_and_each_pays_once():
    env = gymnasium.make("ContextualKeyToDoor-v0", context={"key_x": 6, "key_y": 4, "door_x": 5, "door_y": 4})
    for _ in range(2):
        env.reset()
        assert [env.step(action)[1] for action in (0, 0, 4, 1, 4, 0, 1)] == [0, 1, 0, 1, 0, 0, 0]


@pytest.mark.parametrize("name, overall, tested", [("dark-room", 16.54, 16.375), ("dark-room-large", 91.99, 90.9)])
def test_the_teacher_is_optimal_on_every_goal_and_on_the_papers_test_goals(name, overall, tested):
    """`tested` is the optimum on the test goals of AD-ε's code, and of DPT's."""
    tasks, side = every_task(name), FORMS[name][0]
    assert sorted(tuple(task.values()) for task in tasks) == list(itertools.product(range(side), repeat=2))
    np.testing.assert_array_equal(returns := teachers_returns(name, tasks), told_optima(name, tasks))
    assert returns.mean() == pytest.approx(overall, abs=0.005)
    assert told_optima(name, contextual_envs.family(name).tasks("id")).mean() == pytest.approx(tested)


@pytest.mark.parametrize("stride", [53, pytest.param(1, marks=pytest.mark.slow)])
def test_the_teacher_fetches_the_key_and_opens_the_door_wherever_they_are(stride):
    places = [*list(itertools.product(range(9), repeat=4))[::stride], (0, 4, 8, 4), (4, 4, 4, 4), (8, 8, 8, 8)]
    tasks = [dict(zip(("key_x", "key_y", "door_x", "door_y"), each, strict=True)) for each in places]
    for first in range(0, len(tasks), 200):
        assert (teachers_returns("key-to-door", tasks[first : first + 200]) == 2).all()


@pytest.mark.parametrize("name", FORMS)
def test_ood_lies_further_than_all_else_and_no_draw_is_held_out(name):
    family, rng = contextual_envs.family(name), np.random.default_rng(0)

    def way(task):
        return np.abs(np.diff(np.reshape([*FORMS[name][1], *task.values()], (-1, 2)), axis=0)).sum()

    tasks = {split: family.tasks(split) + [family.sample(split, rng) for _ in range(300)] for split in family.splits}
    assert min(map(way, tasks["ood"])) > max(map(way, tasks["train"] + tasks["val"] + tasks["id"]))
    for one, other in itertools.combinations(tasks.values(), 2):
        assert not {tuple(task.values()) for task in one} & {tuple(task.values()) for task in other}


@pytest.mark.parametrize("action", [5, -1, 1.5, np.nan, True, "1", None, [1], np.eye(5)[0], [[0], [0, 1]], 10**30])
def test_an_action_that_does_not_exist_is_refused_and_changes_nothing(action):
    env, envs = gymnasium.make("ContextualDarkRoom-v0"), gymnasium.make_vec("ContextualDarkRoom-v0", 2)
    env.reset(), envs.reset()
    with pytest.raises(UsageError, match="one whole number from 0 to 4"):
        env.step(action)
    with pytest.raises(UsageError, match=r"shape \(2,\), of whole numbers from 0 to 4"):
        envs.step([action, action])
    assert env.step(np.array(0))[0].tolist() == [5, 4] and envs.step([1.0, 2.0])[0].tolist() == [[3, 4], [4, 5]]


@pytest.mark.parametrize("x", [2.5, 9, -1, np.inf, "3"])
def test_a_goal_or_an_observation_off_the_grid_is_refused(x):
    with pytest.raises(UsageError, match="whole number above -1 below 9"):
        gymnasium.make("ContextualDarkRoom-v0", context={"goal_x": x, "goal_y": 0})
    if x in (2.5, 9, -1):
        with pytest.raises(UsageError, match="is no cell"):
            contextual_envs.teacher("dark-room").act([x, 0], {"goal_x": 3.0, "goal_y": 0})


def test_the_wrappers_and_the_true_model_take_discrete_actions():
    env = gymnasium.make("ContextualDarkRoom-v0", context={"goal_x": 4, "goal_y": 5}, max_episode_steps=2)
    trials = Trials(ContextInObservation(env), episodes=2, feedback=True)
    seen = [trials.reset()[0], trials.step(2)[0], trials.step(1)[0]]
    assert all(map(trials.observation_space.contains, seen))
    assert [each.tolist() for each in seen] == [
        [4, 4, 4, 5, 0, 0, 0, 0, 0, 0, 0],
        [4, 5, 4, 5, 0, 0, 1, 0, 0, 1, 0],
        [4, 4, 4, 5, 0, 1, 0, 0, 0, 0, 1],
    ]
    np.testing.assert_equal(env.unwrapped.oracle([[3, 5], [8, 0]], [0, 0]), ([[4, 5], [8, 0]], [1, 0]))
    np.testing.assert_equal(env.unwrapped.oracle([4, 5], 4), ([4, 5], 1))


def test_a_frame_has_x_to_the_right_and_y_upwards():
    env = gymnasium.make(
        "ContextualDarkRoom-v0", context={"goal_x": 8, "goal_y": 7}, render_mode="rgb_array", width=90, height=90
    )
    env.reset(), env.step(3)
    frame = env.render()
    assert [frame[place].tolist() for place in ((15, 85), (55, 45), (45, 45))] == [
        [46, 139, 87],
        [255, 140, 0],
        [255] * 3,
    ]


@pytest.mark.parametrize(
    "name, curve, share",
    [("dark-room", [2.59, 6.67, 10.74, 14.81, 16.54], 0.985), ("dark-room-large", [50.5, 91.99], 1.0)],
)
def test_a_rooms_searcher_is_near_the_best_possible(name, curve, share):
    """No searcher tests more than one new cell a step. At best, those that it has tested are the ones that pay most."""
    tasks, horizon = every_task(name), FORMS[name][2]
    found = np.mean([searcher_returns(name, task, len(curve)) for task in tasks], 0)
    assert found == pytest.approx(curve, abs=0.005)
    told = np.sort(told_optima(name, tasks))[::-1]
    bounds = [
        min(told[: episode * horizon].sum() + sum(range(horizon + 1)), told.sum()) / len(tasks) for episode in range(10)
    ]
    assert 1 + 1e-9 > np.pad(found, (0, 10 - len(found)), "edge").sum() / sum(bounds) > share - 1e-9


def test_the_half_circles_searcher_finds_every_goal_at_once_and_is_near_one_that_is_told():
    found, told = [], []
    for seed, angle in enumerate(np.linspace(0, np.pi, 100).tolist()):
        found.append(searcher_returns("semi-circle", {"angle": angle}, 2, seed))
        # After t steps, the robot can be anywhere in a square round its start.
        gaps = np.abs([np.cos(angle), np.sin(angle)] - np.random.default_rng(seed).uniform(-0.1, 0.1, 2))
        told.append(sum(np.linalg.norm((gaps - 0.1 * t).clip(min=0)) <= 0.2 for t in range(1, 61)))
    first, second = np.mean(found, 0)
    assert np.min(found) >= 29 and first == pytest.approx(41.7, abs=0.2) and second == pytest.approx(53.3, abs=0.2)
    assert np.mean(told) == pytest.approx(53.5, abs=0.2) and 0.97 < (first + 9 * second) / (10 * np.mean(told)) < 1


def test_a_family_without_a_searcher_names_those_with_one():
    with pytest.raises(UsageError, match="semi-circle"):
        searcher_returns("point-robot", {}, 1)
