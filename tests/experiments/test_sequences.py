"""Whatever is done to the data between commands, a report shows what fresh runs give, and nothing is lost."""

import functools
import itertools
import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from lab import NAMESPACE, cells, contents, counting_trainings, log, read, robot, swept, trained

from cdcwm_agent import UsageError, evaluate, report

pytestmark = [pytest.mark.usefixtures("no_pictures"), pytest.mark.filterwarnings("ignore::UserWarning")]
HELD_OUT = st.sampled_from(["id", "ood"])
SEEDS, PICKS = st.integers(0, 2), st.integers(0, 11)
GOALS = st.sampled_from([0.5, 3, 30])


class Score(NamedTuple):
    """All that decides one. Tasks are the (name, goal) of each dataset in use. Training knows no names."""

    training: tuple
    split: str
    tasks: tuple
    episodes: int
    seed: int


def write(name, x):
    log(name, robot(x, max_episode_steps=4))


@functools.cache
def fresh(score):
    """From a store and a folder that have seen nothing else."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, MINARI_DATASETS_PATH=folder):
        for name, x in (*zip(("train/a-v0", "train/b-v0"), score.training, strict=True), *score.tasks):
            write(name, x)
        results = trained(f"--seed {score.seed} --scoring.episodes {score.episodes}", Path(folder, "run"))
    return results["few_shot"][score.split]["return"]


class Lab(RuleBasedStateMachine):
    """Its account of the runs comes from the data that it wrote, and not from the product's records of that."""

    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp(dir="."))
        self.store, self.runs, self.away = (self.home.absolute() / name for name in ("store", "runs", "away"))
        os.environ["MINARI_DATASETS_PATH"] = str(self.store)
        self.away.mkdir()
        self.goals = {}  # by (split, name, version)
        self.trainings = {}  # by run folder: (training tasks, seed)
        self.scores = {}  # by results file
        self.ever = set()  # every return that any file has held
        self.moves, self.reported = itertools.count(), None

    def tasks(self, split):
        newest = {name: (f"{split}/{name}-v{n}", x) for (at, name, n), x in sorted(self.goals.items()) if at == split}
        return tuple(newest.values())

    def put(self, split, name, version, x):
        if (folder := self.store / NAMESPACE / split / f"{name}-v{version}").is_symlink():
            folder.unlink()
        write(f"{split}/{name}-v{version}", x)
        self.goals[split, name, version] = x

    def link(self, folder):
        if not folder.is_symlink():
            folder.symlink_to(shutil.move(folder, self.away / str(next(self.moves))))

    def data(self):
        return {key: contents(self.store / NAMESPACE / "{}/{}-v{}".format(*key)) for key in self.goals}

    def folders(self):
        return [*self.runs.glob("alone*"), *self.runs.glob("sweep*/lab/robots/*/seed*")]

    def files(self):
        found = (file for folder in self.folders() for file in folder.glob("results*.json"))
        return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in found}

    def command(self, call, place, seeds, splits=("id", "ood"), episodes=1):
        """It must leave today's scores under `place`, or refuse because a run there had other training data."""
        training, data, files = self.tasks("train"), self.data(), self.files()
        goals = tuple(x for _, x in training)
        there = [each for folder, each in self.trainings.items() if folder.is_relative_to(place)]
        with counting_trainings() as trainings:
            try:
                call()
            except UsageError as error:
                assert "training data has changed" in str(error)
                assert any(tasks != training and number in seeds for tasks, number in there)
                assert (self.files(), self.data(), trainings.call_count) == (files, data, 0)
                return
        assert trainings.call_count == sum((training, number) not in there for number in seeds)
        assert self.data() == data

        for file in (file for file, state in self.files().items() if state != files.get(file)):
            results = read(file)
            assert self.trainings.setdefault(file.parent, (training, results["seed"])) == (training, results["seed"])
            self.scores[file] = [
                Score(goals, split, self.tasks(split), results["scoring"]["episodes"], results["seed"])
                for split in results["few_shot"]
            ]
            self.ever |= {entry["return"] for entry in results["few_shot"].values()}
        held = {score for file, scores in self.scores.items() if file.is_relative_to(place) for score in scores}
        for split, number in itertools.product(filter(self.tasks, splits), seeds):
            assert Score(goals, split, self.tasks(split), episodes, number) in held

    @initialize()
    def begin(self):
        self.put("train", "a", 0, -1), self.put("train", "b", 0, 1), self.put("id", "a", 0, 0.5)
        self.train(0, 0)

    @rule(split=HELD_OUT, name=st.sampled_from("ab"), x=GOALS)
    def add_a_held_out_dataset(self, split, name, x):
        self.put(split, name, sum(key[:2] == (split, name) for key in self.goals) % 10, x)

    @rule(pick=PICKS, x=GOALS)
    def replace_a_held_out_dataset(self, pick, x):
        keys = [key for key in self.goals if key[0] != "train"]
        self.put(*keys[pick % len(keys)], x)

    @rule(version=st.sampled_from([0, 0, 0, 1]), x=st.sampled_from([1, 2]))
    def add_or_replace_a_training_dataset(self, version, x):
        self.put("train", "b", version, x)

    @rule(dataset=PICKS, run=PICKS)
    def move_and_link(self, dataset, run):
        self.link(self.store / NAMESPACE / "{}/{}-v{}".format(*list(self.goals)[dataset % len(self.goals)]))
        self.link(list(self.trainings)[run % len(self.trainings)])

    @rule(number=SEEDS, place=st.integers(0, 1))
    def train(self, number, place):
        out = self.runs / f"alone{place}-{number}"
        self.command(lambda: trained(f"--seed {number}", out), out, [number])

    @rule(pick=PICKS, episodes=st.integers(1, 2))
    def evaluate(self, pick, episodes):
        folder, (_, number) = list(self.trainings.items())[pick % len(self.trainings)]
        flags = [str(folder), "--scoring.episodes", str(episodes)]
        self.command(lambda: evaluate.main(flags), folder, [number], ["id"], episodes)

    @rule(seeds=st.lists(SEEDS, min_size=1, max_size=2, unique=True), place=st.integers(0, 1), only_id=st.booleans())
    def sweep(self, seeds, place, only_id):
        out, flags = self.runs / f"sweep{place}", f"--seeds {' '.join(map(str, seeds))}"
        more, splits = ('scoring.splits = ["id"]', ["id"]) if only_id else ("", ["id", "ood"])
        self.command(lambda: swept(flags, more, str(out)), out, seeds, splits)

    @precondition(lambda self: self.reported != self.files())
    @rule()
    def report(self):
        self.reported, data = self.files(), self.data()
        with mock.patch("cdcwm_agent.reporting.figures.Figure.savefig"):  # which takes most of a report's time
            report.main([str(self.runs)])
        table = (self.runs / "report/tables/smoke-few_shot-id-return.csv").read_text("utf-8")
        assert all(f",{line['mean']}," in table for line in cells(self.runs) if line["seeds"])
        assert (self.files(), self.data()) == (self.reported, data)

    @invariant()
    def every_cell_is_of_fresh_runs_and_every_score_is_in_a_cell(self):
        comparable = defaultdict(set)
        for score in itertools.chain(*self.scores.values()):
            comparable[score._replace(seed=None)].add(score)
        shown = set()
        for split in ("id", "ood"):
            for line in (line for line in cells(self.runs, split=split) if line["seeds"]):
                groups = (each for same in comparable.values() for each in itertools.combinations(same, line["seeds"]))
                fitting = [
                    group
                    for group in groups
                    if group[0].split == split and np.mean(list(map(fresh, group))) == pytest.approx(line["mean"])
                ]
                assert fitting, line
                shown.update(*fitting)
        assert shown == set().union(*comparable.values())

    @invariant()
    def no_score_is_lost(self):
        files = (file for folder in self.folders() for file in folder.rglob("results*.json"))
        assert self.ever <= {entry["return"] for file in files for entry in read(file)["few_shot"].values()}


@pytest.mark.parametrize("sequences, steps", [(5, 14), pytest.param(60, 30, marks=pytest.mark.slow)])
def test_random_sequences_of_changes_and_commands(sequences, steps, store):
    limits = settings(
        max_examples=sequences,
        stateful_step_count=steps,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(0)(Lab), settings=limits)
