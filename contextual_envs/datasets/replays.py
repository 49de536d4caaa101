"""Replaying a dataset's actions in the environment that it records. Failing to do so says nothing against the data."""

import itertools
import warnings
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

import gymnasium
import minari
import numpy as np
from minari.dataset.minari_storage import is_image_space
from packaging.requirements import InvalidRequirement, Requirement

from contextual_envs.datasets import reader, storage
from contextual_envs.plumbing.spaces import member

TOLERANCE = 1e-4
# A replay that is this long within the tolerance, though not exact, has parted from the data through rounding.
STEPS_BEFORE_DRIFT = 5
GROSS = 100  # tolerances; no rounding moves a reward this far while the observations agree
SHARE_OF_MOTION = 0.1  # of an entry's range in the episode; a larger difference counts, whatever the units


class Outcome(NamedTuple):
    replayed: int = 0  # episodes that came out as recorded
    contradiction: str | None = None  # how the environment and the data disagree
    obstacle: str | None = None  # why the replay shows nothing either way


class Start(NamedTuple):
    """How an episode was reset."""

    seed: int
    options: dict[str, Any] | None
    earlier_options: list[dict[str, Any]]  # an environment may keep them until it is given others


def replay(dataset: minari.MinariDataset, count: int) -> Outcome:
    """Up to `count` episodes, spread evenly over those that have a seed."""
    metadata = dataset.storage.metadata
    made_with, installed = storage.made_with(metadata), storage.installed_mujoco()
    if dataset.env_spec is None:
        return Outcome(obstacle="no environment is recorded")
    if not (starts := _starts(dataset)):
        return Outcome(obstacle="no seeds are recorded")
    if made_with not in (None, installed):
        return Outcome(obstacle=f"made with mujoco {made_with}, whose trajectories differ from {installed}'s")
    seeded = list(starts)
    chosen = [seeded[place] for place in np.unique(np.linspace(len(seeded) - 1, 0, min(count, len(seeded)), dtype=int))]
    episodes = list(dataset.iterate_episodes(chosen))
    try:
        with warnings.catch_warnings(action="ignore"), dataset.recover_environment() as env:
            if storage.is_simulated(metadata) and reader.layout(env) != reader.layout(dataset):
                return Outcome(contradiction="its environment's observations or actions have other shapes")
            for done, episode in enumerate(episodes):
                start = starts[episode.id]
                errors = _errors(dataset, env, episode, start)
                if (errors > 1).any():
                    if obstacle := _explanation(dataset, env, episode, start, errors):
                        return Outcome(done, obstacle=obstacle)
                    return Outcome(
                        done,
                        f"episode {episode.id}: replaying its actions from seed {start.seed} gives other results at "
                        f"step {_parting(errors)}, so the recorded environment and reset did not make it",
                    )
    except Exception as error:  # it runs the environment's own code, which may raise anything
        reason = " ".join(str(error).split())
        return Outcome(obstacle=f"the environment cannot be run here ({type(error).__name__}: {reason})")
    return Outcome(len(episodes))


def _starts(dataset: minari.MinariDataset) -> dict[int, Start]:
    starts, latest = {}, dict[frozenset[str], dict[str, Any]]()
    for index, (seed, options) in enumerate(itertools.islice(reader.resets(dataset), dataset.total_episodes)):
        keys = frozenset(options or ())
        if seed is not None:
            starts[index] = Start(seed, options, [each for old, each in latest.items() if not old <= keys])
        latest = {old: each for old, each in latest.items() if not old <= keys} | {keys: options}
    return starts


def _errors(dataset: minari.MinariDataset, env: gymnasium.Env, episode: minari.EpisodeData, start: Start) -> np.ndarray:
    """The largest difference from the data after the reset and after each step, as a multiple of the tolerance.

    Its first column is for the observations, and its second for the rewards and the episode's end.
    """
    for options in start.earlier_options:
        env.reset(options=options)
    first, _ = env.reset(seed=start.seed, options=start.options)
    space, rewards, terminations, truncations = dataset.observation_space, [], [], []
    seen = [[np.array(part) for part in numbers(space, first)]]  # copies, since an environment may reuse its arrays
    for step in range(len(episode.rewards)):
        observation, reward, terminated, truncated, _ = env.step(member(episode.actions, step))
        seen.append([np.array(part) for part in numbers(space, observation)])
        rewards.append(reward)
        terminations.append(terminated)
        truncations.append(truncated)
    errors = np.zeros((len(seen), 2))
    for replayed, recorded in zip(zip(*seen, strict=True), numbers(space, episode.observations), strict=True):
        errors[:, 0] = np.maximum(errors[:, 0], _differences(replayed, recorded))
    for outcomes, recorded in ((rewards, episode.rewards), (terminations, episode.terminations)):
        errors[1:, 1] = np.maximum(errors[1:, 1], _differences(outcomes, recorded))
    errors[1:-1, 1][np.array(truncations[:-1], bool)] = np.inf  # a log may stop before the time limit, but not after
    return errors


def _parting(errors: np.ndarray) -> int:
    return int((errors > 1).any(axis=1).argmax())


def numbers(space: gymnasium.Space, values: Any) -> Iterator[Any]:
    """The numbers of an observation, or of an episode's. Images are left out, since Minari stores them as JPEG."""
    return (part for _, part, own in reader.parts(space, values) if not is_image_space(own))


def _differences(replayed: Any, recorded: np.ndarray) -> np.ndarray:
    if not recorded.size:
        return np.zeros(len(recorded))
    precision = recorded.dtype if recorded.dtype.kind == "f" else float
    got = np.asarray(replayed, precision).astype(float).reshape(len(recorded), -1)
    wanted = recorded.astype(float).reshape(got.shape)
    scale = min(np.abs(wanted).max(), 1.0) or 1.0  # so that data in small units does not agree with everything
    allowed, motion = TOLERANCE * (scale + np.abs(wanted)), np.ptp(wanted, axis=0)
    rounding = 2 * np.finfo(np.float32).eps * scale + 4 * np.finfo(precision).eps * np.abs(wanted)
    allowed = np.where(motion > 0, np.minimum(allowed, SHARE_OF_MOTION * motion + rounding), allowed)
    return np.nan_to_num(np.abs(got - wanted) / allowed, nan=np.inf).max(axis=1)


def _explanation(
    dataset: minari.MinariDataset, env: gymnasium.Env, episode: minari.EpisodeData, start: Start, errors: np.ndarray
) -> str | None:
    """An honest reason why a replay differs from the data, if there is one."""
    metadata, parting = dataset.storage.metadata, _parting(errors)
    with dataset.recover_environment() as fresh:
        if not all(np.array_equal(_errors(dataset, each, episode, start), errors) for each in (env, fresh)):
            return "the environment gives other results each time from one seed"
    if unmet := next(filter(_is_unmet, metadata.get("requirements") or ()), None):
        return f"made with {unmet}, which is not what is installed"
    if errors[parting, 0] <= 1 and errors[parting, 1] > GROSS:
        return None
    is_mujoco = type(getattr(env.unwrapped, "model", None)).__name__ == "MjModel"
    moves_otherwise = errors[:, 0].any()  # other physics cannot explain other rewards for the very same motion
    if is_mujoco and moves_otherwise and storage.made_with(metadata) is None:
        return f"the replay differs, and the data may be from another mujoco than {storage.installed_mujoco()}"
    if parting > STEPS_BEFORE_DRIFT and errors[:parting].any():
        return "the replay drifts away through rounding, as it does on another processor"
    return None


def _is_unmet(line: str) -> bool:
    try:
        requirement = Requirement(line)
        return version(requirement.name) not in requirement.specifier
    except (InvalidRequirement, PackageNotFoundError):  # the environment ran without it
        return False
