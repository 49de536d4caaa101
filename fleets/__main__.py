"""The commands, which are the same for every fleet."""

import importlib
import json
from pathlib import Path
from typing import Literal

import numpy as np
import tyro

from fleets.fleet import Fleet
from fleets.logs import digest, import_command, write_log
from fleets.scores import agent_return, baseline_returns, table

Name = Literal["drones", "motors", "tanks", "dryers"]
FROZEN = Path(__file__).parent / "frozen"


def load(name: Name) -> Fleet:
    return importlib.import_module(f"fleets.{name}").FLEET


def log(name: Name, logs: Path, /) -> None:
    """Write a CSV file for each unit into the folder LOGS."""
    fleet = load(name)
    logs.mkdir(parents=True, exist_ok=True)
    for unit in fleet.units:
        write_log(fleet, unit, logs)
    print(f"Wrote {len(fleet.units)} files to {logs}, with the digest {digest(fleet, logs)}.")


def command(name: Name, logs: Path, /) -> None:
    """Print the command that imports the folder LOGS."""
    print(import_command(load(name), logs))


def score(
    name: Name, logs: Path, /, agents: tuple[Path, ...] = (), rerun_baselines: bool = False, out: Path | None = None
) -> None:
    """Score controllers on the held-out units, in the true simulator.

    Args:
        agents: Policies that `cdcwm_agent.export` wrote, such as one for each training seed.
        rerun_baselines: Run the baselines even if the logs are the frozen ones, whose baselines are stored.
        out: A JSON file for the logs' digest, and each controller's return on each unit.
    """
    fleet = load(name)
    logs_digest = digest(fleet, logs)
    of_agents = {str(file): [agent_return(fleet, unit, file, logs) for unit in fleet.held_out] for file in agents}
    if len(of_agents) > 1:
        of_agents["agents' mean"] = np.mean(list(of_agents.values()), axis=0).tolist()

    frozen = json.loads((FROZEN / f"{name}.json").read_text())
    is_frozen = logs_digest == frozen["digest"]
    if is_frozen and not rerun_baselines:
        print("These are the frozen logs, so the baselines are the stored ones.")
        baselines = frozen["returns"]
    else:
        print(f"These {'are' if is_frozen else 'are not'} the frozen logs. Running the baselines.")
        by_unit = [baseline_returns(fleet, unit) for unit in fleet.held_out]
        baselines = {controller: [each[controller] for each in by_unit] for controller in by_unit[0]}

    returns = baselines | of_agents
    print(table(returns))
    if out:
        record = {"digest": logs_digest, "units": [unit.name for unit in fleet.held_out], "returns": returns}
        out.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"log": log, "command": command, "score": score})
