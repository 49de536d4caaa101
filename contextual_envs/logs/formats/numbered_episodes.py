"""Files that number their episodes' keys: d3rlpy 2's observations_0, or episode_0/observations as in Minari."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from contextual_envs.logs.formats.arrays import Arrays, Stored
from contextual_envs.logs.names import NEEDED, ROLE_OF, plain
from contextual_envs.logs.notes import listed
from contextual_envs.logs.options import Options
from contextual_envs.plumbing.errors import UsageError

IN_A_GROUP = re.compile(r"(?P<group>.*?)(?P<number>\d+)/(?P<key>.+)(?P<part>)")
AS_A_SUFFIX = re.compile(r"(?P<group>)(?P<key>[^/]+?)_(?P<number>\d+)(?P<part>(_\d+)?)")
EPISODE = re.compile(r"(|.*\b(episode|ep|demo|traj|trajectory|rollout)s?[_/-]?)", re.IGNORECASE)


def sources(path: Path, stored: dict[str, Stored], options: Options) -> Iterator[Arrays]:
    """One for each episode, or the file as it is if its keys are not numbered."""
    episodes: dict[tuple[str, int], dict[str, Stored]] = defaultdict(dict)
    for key, array in stored.items():
        if found := IN_A_GROUP.fullmatch(key) or AS_A_SUFFIX.fullmatch(key):
            episodes[found["group"], int(found["number"])][found["key"] + found["part"]] = array
    episodes = {name: arrays for name, arrays in sorted(episodes.items()) if len(arrays) >= len(NEEDED)}
    are_episodes = all(EPISODE.fullmatch(group) for group, _ in episodes)
    named = [key for key in options.key_names.get("rewards", ()) if not (are_episodes and re.search(r"\d", key))]
    if not episodes or any(key in named or ROLE_OF.get(plain(key)) == "rewards" for key in stored):
        yield Arrays(path, stored, options)
        return
    if len(episodes) > 1 and not (are_episodes or options.task_folders):
        raise UsageError(
            f"{path} holds several logs: {listed(f'{group}{number}' for group, number in episodes)}. "
            "If they are all of one task, give --task-folders. If each is a task, save each in a file of its own."
        )
    for (group, number), arrays in episodes.items():
        parts = [f"observations={key}" for n in range(len(arrays)) if (key := f"observations_{n}") in arrays]
        keys = [*options.keys, *(() if "observations" in options.key_names else parts)]  # d3rlpy's tuples
        source = Arrays(f"{path}, {group or 'episode '}{number}", arrays, replace(options, keys=keys))
        source.is_episode = are_episodes
        yield source
