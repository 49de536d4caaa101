"""Our quick reading of HDF5 gives what Minari's own does."""

import warnings

import h5py
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space
from minari.data_collector import EpisodeBuffer

from contextual_envs.datasets import reader

VECTOR = Box(-1, 1, (3,))
SPACES = [
    VECTOR,
    Box(-1, 1, (), np.float64),
    Box(-9, 9, (2, 2), np.int16),
    Discrete(5),
    Dict(b=VECTOR, a=Dict(é=Box(-1, 1, (2,), np.float16), c=Discrete(3))),
    Tuple([VECTOR, Discrete(2)]),
    Dict(words=Text(4), where=VECTOR),
    Box(0, 255, (32, 32, 3), np.uint8),
]


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def write(space, resets):
        def drawn(kind, count):
            (batch := batch_space(kind, count)).seed(count)
            values = batch.sample()
            return (
                values | {"words": list(values["words"])} if isinstance(values, dict) and "words" in values else values
            )

        episodes = []
        for steps, (seed, options) in enumerate(resets, start=1):
            ends = np.arange(steps) == steps - 1
            infos = {"flag": ends, "deep": {"name": ["é"] * steps, "count": steps}} if steps % 2 else None
            arrays = drawn(space, steps + 1), drawn(VECTOR, steps), np.arange(steps), ends, ~ends & ends
            episodes.append(EpisodeBuffer(None, seed, options, *arrays, infos))
        with warnings.catch_warnings(action="ignore"):  # about authors and environments
            return minari.create_dataset_from_buffers(
                "own/task-v0", episodes, observation_space=space, action_space=VECTOR
            )

    return write


def assert_read_alike(dataset):
    for ours, theirs in zip(reader.episodes(dataset), dataset.iterate_episodes(), strict=True):
        assert data_equivalence(vars(ours), vars(theirs), exact=True)


@pytest.mark.parametrize("space", SPACES, ids=range(len(SPACES)))
def test_episodes_are_those_that_minari_reads(written, space):
    dataset = written(space, [(None, None)] * 4)
    assert_read_alike(dataset)
    assert_read_alike(dataset.filter_episodes(lambda episode: episode.id in (1, 2)))


def test_an_episode_may_be_stored_in_its_own_way(written):
    dataset = written(VECTOR, [(None, None)] * 3)
    with h5py.File(dataset.storage.data_path / "main_data.hdf5", "a") as file:
        values = file["episode_1"].pop("observations")[()]
        file["episode_1"].create_dataset("observations", data=values / 3, dtype=">f8", compression="gzip")
    assert_read_alike(dataset)


def test_resets_are_those_that_were_written(written):
    resets = [(3, None), (None, None), (2**63 + 1, None), (5, {"goal": {"x": 1.5}}), (None, None), (0, {"task": 2})]
    assert list(reader.resets(written(VECTOR, resets))) == resets
