"""The same runs, trained together and each alone."""

import functools

from toys import point_robot

from cdcwm_agent.runs.config import configure
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.runtime import devices
from cdcwm_agent.training import run
from cdcwm_agent.training.packs import trained_together


def smoke(name, seed=0, **changes):
    return configure(point_robot(name), name, "smoke", seed=seed, **changes)


def together(configs, device, at_once):
    """Returns each run's error, or None."""
    runs = [functools.partial(run.Run, each, f"together/{at}", run.Options(device)) for at, each in enumerate(configs)]
    with devices.using("smoke", device, 1) as torch_device:
        errors = dict(trained_together(runs, torch_device, at_once))
    return [errors[place] for place in range(len(configs))]


def differing(configs, device, places=None):
    """The runs of `together` whose weights are not those that they get alone."""
    found = []
    for place in places or range(len(configs)):
        run.train(configs[place], f"alone/{place}", device)
        if len({RunFolder(f"{way}/{place}").weights.read_bytes() for way in ("together", "alone")}) > 1:
            found.append((configs[place].method, configs[place].seed))
    return found
