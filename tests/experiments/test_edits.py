"""An edit to a user's method, protocol or environment leaves nothing stale, and an edit to a comment costs nothing."""

import importlib
import pkgutil
import sys
import types
from pathlib import Path

import dials
import gymnasium
import lab
import pytest

from cdcwm_agent import UsageError, evaluate, train
from cdcwm_agent.reporting import records
from cdcwm_agent.runs.config import configure
from cdcwm_agent.source_digest import source_digest
from cdcwm_agent.training.run import Options, Run

pytestmark = pytest.mark.usefixtures("no_pictures", "store")

SOURCES = {
    "mine": '''"""My method."""
import functools
import torch
from cdcwm_agent.methods import METHODS
from my_helpers import weighted

SIGN = 1
TABLE = {"power": 2}


class Mine(METHODS["focal"]):
    """It keeps z small."""

    def encoder_loss(self, context, embeddings, tasks):
        del tasks
        from my_late import extra
        return SIGN * weighted(embeddings.pow(TABLE["power"]).mean()) + extra()  # the loss


class Other(Mine):
    size = 1


def glance(new_trial, budget):
    """a few steps"""
    trial = new_trial()
    trial.explore(steps=5)
    return trial.score_frozen(1), trial


def made(size):
    class Made(METHODS["focal"]):
        scale = size

    return Made


def set_sign(sign):
    global SIGN
    SIGN = sign


def gaze(new_trial, budget, steps): ...


Doubled, Ours, stare = made(2), METHODS["csro"], functools.partial(gaze, steps=9)


if __name__ == "__main__":
    tasks = print("seed 1")
''',
    "my_helpers": "WEIGHT = 0.5\n\ndef weighted(loss):\n    return WEIGHT * loss\n\ndef unrelated():\n    return 7\n",
    "my_env": """import dials
BONUS = 1
class Rare(dials.FixedDial):
    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, reward + BONUS * (reward > 99), *rest  # rare
""",
    "my_late": "def extra():\n    return 0.0\n",
}


@pytest.fixture
def edit(monkeypatch, tmp_path):
    """Writes the modules with one replacement, as a new process would find them."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(old="", new=""):
        assert any(old in source for source in SOURCES.values())
        for name, source in SOURCES.items():
            Path(f"{name}.py").write_text(source.replace(old, new) if old else source)
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    write()
    yield write
    for name in SOURCES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "old, new, counts",
    [
        ("# the loss", "# another remark\n\n", False),
        ("It keeps z small.", "Better words.", False),
        ('TABLE["power"]', "TABLE[ 'power' ]", False),
        ("size = 1", "size = 2", False),
        ("return 7", "return 8", False),
        ("seed 1", "seed 2", False),
        ("import torch\n", "import os, torch\n", False),
        ("return SIGN", "return -SIGN", True),
        ("SIGN = 1", "SIGN = -1", True),
        ("WEIGHT = 0.5", "WEIGHT = 5", True),
        ("return 0.0", "return 1.0", True),
        ("class Other", 'TABLE["power"] = 4\nclass Other', True),
        ("class Other", "TABLE.update(power=4)\nclass Other", True),
        ("class Other", "Mine.privileged = True\nclass Other", True),
        ('METHODS["focal"]', 'METHODS["dora"]', True),
        ("Doubled,", "setattr(Mine, 'privileged', True)\nDoubled,", True),
        ("Doubled,", "set_sign(-1)\nDoubled,", True),
    ],
)
def test_only_an_edit_that_the_method_reaches_counts(old, new, counts, edit):
    before = source_digest(importlib.import_module("mine").Mine)
    edit(old, new)
    assert (source_digest(importlib.import_module("mine").Mine) != before) == counts


@pytest.mark.parametrize(
    "name, old, new", [("Doubled", "made(2)", "made(3)"), ("Ours", "csro", "dora"), ("stare", "steps=9", "steps=8")]
)
def test_an_edit_counts_where_a_call_or_another_name_gives_the_code(name, old, new, edit):
    before = source_digest(pkgutil.resolve_name(f"mine:{name}"), f"mine:{name}")
    edit(old, new)
    assert source_digest(pkgutil.resolve_name(f"mine:{name}"), f"mine:{name}") != before


def test_a_script_that_is_run_as_a_module_may_import_relatively(monkeypatch, tmp_path):
    def digest(weight):
        Path("pack/part.py").write_text(f"WEIGHT = {weight}")
        main = types.ModuleType("__main__")
        main.__file__, main.__package__, main.Mine = (
            "pack/script.py",
            "pack",
            type("Mine", (), {"__module__": "__main__"}),
        )
        monkeypatch.setitem(sys.modules, "__main__", main)
        return source_digest(main.Mine)

    Path("pack").mkdir()
    Path("pack/script.py").write_text("from .part import WEIGHT\nclass Mine:\n    weight = WEIGHT")
    monkeypatch.syspath_prepend(tmp_path)
    assert digest(1) == digest(1) != digest(2)


@pytest.mark.parametrize(
    "old, new, counts",
    [("pass", "'Words.'  # more", False), ("SIGN = 1", "SIGN = -1", True), ("2", "3", True), ("+", "-", True)],
)
def test_a_notebooks_cells_count_as_files_do(old, new, counts, monkeypatch):
    def digest(cells):
        monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
        exec(cells, vars(main))
        return source_digest(main.Mine)

    cells = "SIGN = 1\ndef part(x): return x + 5\nclass Mine:\n size = 2\n def loss(self):\n  pass\n  return part(SIGN)"
    assert (digest(cells) != digest(cells.replace(old, new))) == counts


def test_an_edit_during_the_training_is_not_taken_for_the_code_that_ran(edit, monkeypatch):
    dials.make()
    config = configure(lab.NAMESPACE, "mine:Mine", "smoke", steps=2, scoring={"protocols": ["mine:glance"]})
    expected, run = source_digest(importlib.import_module("mine").glance), Run(config, "run", Options())
    Path("mine.py").write_text(SOURCES["mine"].replace("steps=5", "steps=7").replace("SIGN = 1", "SIGN = -1"))
    assert lab.read(run.finish())["protocols_code"] == {"mine:glance": expected}
    edit("SIGN = 1", "SIGN = -1")
    with pytest.raises(UsageError, match="has changed"):
        evaluate.main(["run"])


def test_a_method_whose_setting_is_gone_can_be_trained_again(edit):
    dials.make()
    added = """
import dataclasses
usual = Mine.presets["smoke"]
Own = dataclasses.make_dataclass("Own", [("gain", bool, True)], bases=(type(usual.settings),), frozen=True)
Mine.presets = {"smoke": dataclasses.replace(usual, settings=Own(**vars(usual.settings)))}
class Other"""
    edit("class Other", added)
    lab.trained("--method mine:Mine")
    edit()
    with pytest.raises(UsageError, match=r"--retrain$"):
        lab.trained("--method mine:Mine")
    lab.trained("--method mine:Mine --retrain")
    assert "gain" not in lab.read("run/config.json")["model"] and len(list(Path().glob("run-code-*"))) == 1


@pytest.mark.parametrize(
    "old, new, counts",
    [
        ("# rare", "", False),
        ("> 99", "> 98", True),
        ("BONUS = 1", "BONUS = 2", True),
        ("super().step", "super().hop", True),
    ],
)
def test_an_edit_that_the_logged_actions_never_meet_counts_too(old, new, counts, edit):
    spec = gymnasium.envs.registration.EnvSpec("Rare-v0", "my_env:Rare", max_episode_steps=9)
    for name, target in {"train/a-v0": -0.5, "train/b-v0": 0.5, "id/c-v0": 0.1}.items():
        lab.log(name, gymnasium.make(spec, target=target))
    lab.trained()
    edit(old, new)
    assert bool(records.find(Path("run")).outdated) == counts


def test_an_edited_method_is_not_reused_scored_or_pooled(edit):
    for name, x in (("train/a-v0", 0.5), ("train/b-v0", -0.5), ("id/c-v0", 0.1)):
        lab.log(name, lab.robot(x))
    lab.swept("--methods mine:Mine --seeds 0")
    (folder,) = Path("out").glob("lab/robots/*/seed0")
    kept = {path.name: contents for path, contents in lab.contents(folder).items()}

    edit("# the loss", "")
    with lab.counting_trainings() as trainings:
        lab.swept("--methods mine:Mine --seeds 0")
    assert not trainings.called

    edit("return SIGN", "return -SIGN")
    with pytest.raises(
        UsageError, match=r"mine:Mine has changed.* That is: python -m cdcwm_agent.sweep s.toml .* --retrain$"
    ):
        lab.swept("--methods mine:Mine --seeds 0")
    with pytest.raises(UsageError, match="has changed"):
        evaluate.main([str(folder)])
    with pytest.raises(UsageError, match=r"That is: python -m cdcwm_agent.train .* --retrain$"):
        train.main([*lab.QUICK.replace("focal", "mine:Mine").split(), "--out", str(folder)])
    lab.swept("--methods mine:Mine --seeds 1")
    assert len({each.label for each in records.find(Path("out")).records}) == 2

    lab.swept("--methods mine:Mine --retrain")
    (aside,) = folder.parent.glob("seed0-code-*")
    assert {path.name: contents for path, contents in lab.contents(aside).items()} == kept
    assert sorted(line["seeds"] for line in lab.cells("out")) == [1, 2]


def test_an_edited_protocol_is_scored_again_without_training(edit):
    dials.make()
    flags = "--scoring.protocols mine:glance"
    assert lab.trained(flags)["mine:glance"]["id"]["context"]["transitions"] == 5
    edit("steps=5", "steps=7")
    with lab.counting_trainings() as trainings:
        assert lab.trained(flags)["mine:glance"]["id"]["context"]["transitions"] == 7
    assert not trainings.called


@pytest.mark.parametrize("has_seeds", [True, False])
@pytest.mark.parametrize("is_recorded", [True, False])
def test_scores_in_an_edited_environment_are_not_current(has_seeds, is_recorded, monkeypatch):
    for seed, (name, target) in enumerate({"train/a-v0": -0.5, "train/b-v0": 0.5, "id/c-v0": 0.1}.items()):
        env = gymnasium.make(
            gymnasium.envs.registration.EnvSpec("Dial-v0", "dials:FixedDial", max_episode_steps=9), target=target
        )
        lab.log(name, env, [lab.episode(env, seed, keep_seed=has_seeds)])
    with monkeypatch.context() as older:
        if not is_recorded:
            older.setattr("cdcwm_agent.evaluation.scoring.behaviour", lambda *_: None)
        before = lab.returns(lab.trained())
    assert not records.find(Path("run")).outdated

    step = dials.FixedDial.step
    monkeypatch.setattr(dials.FixedDial, "step", lambda *given: ((out := step(*given))[0], 100 * out[1], *out[2:]))
    assert records.find(Path("run")).outdated or not (has_seeds or is_recorded)
    if has_seeds:
        with pytest.raises(UsageError, match="contradicts its data"):
            lab.trained()
    else:
        assert lab.returns(lab.trained()) != before
