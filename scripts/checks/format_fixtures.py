"""Write the tiny files that every later version must open: python scripts/checks/format_fixtures.py tests/formats/vN

Run it once for each new format version, and never on a folder that has been committed. Of the methods that an
earlier folder has, only two are trained again.
"""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path

import cdcwm_agent
import contextual_envs
from cdcwm_agent import evaluate
from cdcwm_agent.experiments import sweep_file
from cdcwm_agent.experiments.plan import Plan
from cdcwm_agent.methods import METHODS
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.training import run
from contextual_envs.datasets import build
from contextual_envs.datasets.collect import collect
from contextual_envs.teachers.collector_recipe import CollectorRecipe
from contextual_envs.teachers.recipe import Recipe
from contextual_envs.teachers.trainer import teach

RECIPE = {"steps": 300, "copies": 1, "rollout_steps": 5, "width": 4, "snapshots": 2}
COLLECTOR = {"algorithm": "sac", "steps": 60, "random_steps": 30, "record_every": 60, "episodes": 1, "width": 4}
SWEEP = 'benchmarks = ["fixture/points"]\nmethods = ["focal"]\nseeds = [0]\npreset = "smoke"\nout = "planned"\n'


def stop(_line: str) -> None:
    raise KeyboardInterrupt


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    os.chdir(folder)
    os.environ["MINARI_DATASETS_PATH"] = "store"
    namespace = build("point-robot", episodes=2, max_tasks=2, namespace="fixture/points", workers=1, labels=True)

    actions, left_out = {}, {path.name for path in Path("..").glob("v*/runs/*")} - {"cdcwm", "focal"}
    for method in (name for name in METHODS if name not in left_out):
        written = RunFolder(Path("runs", method))
        run.train(configure(namespace, method, "smoke", steps=4, model={"width_scale": 0.125}), written.path)
        agent = cdcwm_agent.load(written.path)
        agent.reset({"goal_x": 0.0, "goal_y": 0.5} if METHODS[method].is_told_the_task else None)
        actions[method] = agent.act([0.1, 0.2]).tolist()
        if method != "cdcwm":  # one whole folder is enough; the others keep a checkpoint with work left to do
            written.checkpoints.previous.replace(written.checkpoints.latest)
            for file in (written.curve, *written.path.glob("events.*")):
                file.unlink()

    evaluate.main(["runs/cdcwm", "--scoring.splits", "val", "--inference.model-fit"])
    Path("sweep.toml").write_text(SWEEP)
    Plan(sweep_file.read(Path("sweep.toml"))).write_manifest()

    point = contextual_envs.family("point-robot")
    teach(point, Recipe(**RECIPE), Path("teachers/whole.npz"))
    with contextlib.suppress(KeyboardInterrupt):
        teach(point, Recipe(**RECIPE), Path("teachers/stopped.npz"), stop)
    with contextlib.suppress(KeyboardInterrupt):
        collect(point, CollectorRecipe(**COLLECTOR, batch=4), "fixture/stopped", 0, "cpu", stop)

    facts = {"actions": actions, "recipe": RECIPE, "collector": COLLECTOR | {"batch": 4}}
    Path("facts.json").write_text(json.dumps(facts, indent=1) + "\n")
    shutil.rmtree("store/.locks")
    for lock in Path().rglob("*.lock"):
        lock.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
