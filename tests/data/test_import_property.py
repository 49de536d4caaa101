"""Whatever the layout, scale and logging habit: what is stored happened, what is dropped is said, or it is refused."""

import itertools
import re
import shutil

import known_logs
import numpy as np
import pytest
from known_logs import assert_happened, episodes_in, only, rows_of, walks

from contextual_envs import UsageError

HABITS = {
    "plain": {},
    "final-row": {},
    "late": {"late": ["reward", "actions"]},
    "late-zero": {"late": ["reward", "actions"]},
    "next-step": {"resets": "next-step"},
    "same-step": {"resets": "same-step"},
    "backwards": {},
}
LAYOUTS = [".npz", ".h5", "", ".csv", ".parquet"]
SCALES = [(1, 0), (1e-7, 0), (1e5, 0), (1, 293), (1, 5.4e6), (1e-3, -40)]


def logged(rng, habit, layout):
    """A log's arrays, its true episodes, the flags that describe it, and the number of steps that it cannot give."""
    is_table, size, (scale, offset) = (
        layout in (".csv", ".parquet"),
        rng.integers(1, 4),
        SCALES[rng.integers(len(SCALES))],
    )
    has_next = habit in ("same-step", "backwards") or (habit in ("plain", "next-step") and rng.random() < 0.5)
    ends = rng.choice(["flags"] if habit == "next-step" else ["flags", "episode", "horizon", "starts"])
    ends = "flags" if habit == "backwards" and ends in ("starts", "horizon") else ends
    copies = 1 if habit == "backwards" or ends == "episode" else rng.choice([1, 1, 2, 5])
    horizon, streams, truths = int(rng.integers(12, 25)), [], []
    for copy in range(copies):
        lengths = [horizon] * 4 if ends == "horizon" or (copies > 1 and ends != "flags") else [horizon, 9, 14, horizon]
        lengths = rng.permutation(lengths)
        terminated = np.flatnonzero(lengths < horizon) if ends == "flags" else ()
        episodes = walks(rng, lengths, terminated, scale, offset + 20 * scale * copy, size)
        truths += episodes
        streams.append(rows_of(episodes, habit))
        if habit == "backwards":
            order = np.lexsort((-streams[0]["step"], streams[0]["episode"]))
            streams = [{key: values[order] for key, values in streams[0].items()}]
    arrays = {key: np.stack([stream[key] for stream in streams], axis=1) for key in streams[0]}
    arrays["episode_starts"] = arrays["step"] == 0
    keys = {"flags": ["terminals", "timeouts"], "episode": ["episode"], "starts": ["episode_starts"], "horizon": []}
    arrays = only(arrays, *keys[ends], *["next_observations"] * has_next)
    flags = dict(HABITS[habit])
    if copies == 1 or is_table or rng.random() < 0.5:
        arrays = {key: values.reshape(-1, *values.shape[2:]) for key, values in arrays.items()}
        flags |= {"copies": int(copies)} if copies > 1 else {}
    elif rng.random() < 0.5:
        arrays = {key: values.swapaxes(0, 1) for key, values in arrays.items()}
    needed = {"episode": {"episode": "episode"}, "horizon": {"horizon": horizon}}.get(ends, {})
    needed |= known_logs.column_flags(size) if is_table else {}
    knows_finals = habit != "same-step" and (has_next or habit != "plain")
    return arrays, truths, needed, flags, 0 if knows_finals else sum(not truth.terminated for truth in truths)


def try_one(seed, habit, layout, store):
    rng = np.random.default_rng([seed, list(HABITS).index(habit), LAYOUTS.index(layout)])
    arrays, truths, needed, flags, unknowable = logged(rng, habit, layout)
    for folder in (store, "logs"):
        shutil.rmtree(folder, ignore_errors=True)
    known_logs.write(f"logs/unit{layout}", arrays)

    found, said = episodes_in("logs", "told", **needed, **flags)
    assert assert_happened(found, truths, said) == unknowable
    assert sum(map(int, re.findall(r"(\d+) episodes lose their last", said))) == unknowable
    assert ("only close an episode" in said) == (habit in ("final-row", "late", "late-zero", "next-step"))
    if "copies" not in flags and arrays["rewards"].ndim == 1:
        assert [episode.rewards[0] for episode in found] == pytest.approx([truth.rewards[0] for truth in truths])

    # The same log from a user who does not know its habits, or is wrong about them.
    mistakes = [needed] if flags else []
    if "horizon" in needed:
        mistakes.append(needed | flags | {"horizon": needed["horizon"] + int(rng.choice([-1, 1, 7]))})
    if "copies" in flags and len(flags) > 1:
        mistakes.append(needed | {"copies": flags["copies"]})
    if habit == "plain" and "terminals" in arrays:
        mistakes.append(needed | flags | {"resets": str(rng.choice(["never", "same-step", "next-step"]))})
    for index, mistake in enumerate(mistakes):
        try:
            found, said = episodes_in("logs", f"untold{index}", **mistake)
        except UsageError as refusal:
            assert "unit" in str(refusal) and re.search(r"--\w+", str(refusal))
        else:
            assert not assert_happened(found, truths, said) or "lose their last" in said or "dropped" in said


@pytest.mark.parametrize("habit", HABITS)
def test_known_episodes_come_back(habit, store):
    for seed, layout in itertools.product(range(2), LAYOUTS):
        try_one(seed, habit, layout, store)


@pytest.mark.slow
@pytest.mark.parametrize("habit, layout", list(itertools.product(HABITS, LAYOUTS)))
def test_known_episodes_come_back_from_many_more_logs(habit, layout, store):
    for seed in range(3, 23):
        try_one(seed, habit, layout, store)
