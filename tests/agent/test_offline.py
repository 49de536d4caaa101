"""Offline estimates, against closed forms in worlds that are small enough to solve by hand."""

import base64
import csv
import json
import re
import runpy
import shutil
from pathlib import Path
from unittest.mock import Mock

import gymnasium
import minari
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from minari.data_collector import EpisodeBuffer
from toys import small_method

from cdcwm_agent import UsageError, evaluate, report, train
from cdcwm_agent.data.benchmark import open_benchmark
from cdcwm_agent.data.recent import Recent
from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.evaluation.offline import advice, logs, rollouts, table
from cdcwm_agent.evaluation.offline import judge as judging
from cdcwm_agent.evaluation.offline.evidence import Evidence, summary
from cdcwm_agent.evaluation.offline.judge import Judge
from cdcwm_agent.evaluation.offline.model import MEMBERS, fitted
from cdcwm_agent.evaluation.offline.rollouts import Candidate
from cdcwm_agent.evaluation.offline.support import Familiarity
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Belief, Inference

ROOT = Path(__file__).parents[2]
STEPS, NOISE, NAME = 8, 0.1, "[red]<b>=$a$"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari.utils")
CHECK = runpy.run_path(str(ROOT / "scripts/results/offline_check.py"))


def write(dataset, drift, episodes=32, spread=1.0, fall=np.inf, lengths=None, wind=0.0, level=0.0, **metadata):
    """x′ = x + u + drift + noise, where u is the action in [10, 30] scaled to [−1, 1]. The reward is 1 − x′².

    The logged u is −x/2 plus noise of that spread. An episode terminates where x′ passes `fall`. Each has
    a gust of up to `wind`, which adds to the drift and which the logged u cancels.
    """
    rng, buffers = np.random.default_rng(list(dataset.encode())), []
    for length in lengths or [STEPS] * episodes:
        x, u = [rng.uniform(-0.5, 0.5)], []
        gust = wind and rng.uniform(-wind, wind)
        while len(u) < length and x[-1] < fall:
            u.append(np.clip(-x[-1] / 2 - gust + spread * rng.uniform(-0.8, 0.8), -1, 1))
            x.append(x[-1] + u[-1] + drift + gust + rng.normal(0, NOISE))
        x, last = np.float32(x), np.arange(len(u)) == len(u) - 1
        flags = {"terminations": last & (x[-1] >= fall), "truncations": last & (x[-1] < fall)}
        actions = 20 + 10 * np.float32(u)[:, None]
        buffers.append(EpisodeBuffer(observations=level + x[:, None], actions=actions, rewards=1 - x[1:] ** 2, **flags))
    spaces = {"observation_space": Box(-np.inf, np.inf, (1,)), "action_space": Box(10, 30, (1,))}
    metadata = {logs.SAW_ONLY_THESE: True} | metadata
    minari.create_dataset_from_buffers(dataset, buffers, **spaces).storage.update_metadata(metadata)


class Steering(torch.nn.Module):
    """Stands in for a method: u = −gain × (x + the mean drift in its context) + push."""

    device, inference_type, problem = torch.device("cpu"), Inference, Mock(recent=Recent())

    def __init__(self, gain=1.0, push=0.0):
        super().__init__()
        self.gain, self.push = gain, push

    def belief(self, copies, inference):
        return MeanDrift(self, copies)


class MeanDrift(Belief):
    def __init__(self, method, copies):
        self.method, self.total, self.count = method, torch.zeros(copies, 1), torch.zeros(copies, 1)

    def observe(self, step, which):
        if not self.frozen:
            self.total += which[:, None] * (step.next_observations - step.observations - step.actions)
            self.count += which[:, None]

    def act(self, observations, sample):
        return -self.method.gain * (observations + self.total / self.count.clamp(min=1)) + self.method.push


def judge_of(namespace, updates):
    benchmark = open_benchmark(namespace)
    return Judge({"id": benchmark.tasks("id")}, benchmark.tasks("train"), benchmark.spaces, updates)


def found(judge, method):
    return judge.findings(Candidate(method, method.inference_type()), ["u"])["id"]


@pytest.fixture
def briefly(monkeypatch):
    """These worlds are learned in fewer updates than real logs need."""
    monkeypatch.setattr(judging, "FEWEST_UPDATES", 300)


def test_estimates_match_the_closed_form(store, briefly):
    for name, drift in (("train/a", 0.0), ("id/left", -0.3), ("id/right", 0.3)):
        write(f"lab/line/{name}-v0", drift)
    judge = judge_of("lab/line", 400)
    good, bad = found(judge, Steering()), found(judge, Steering(push=0.8))

    # With gain 1, x′ is the drift that the agent misses, plus its push and the noise.
    def closed_form(offset):
        return STEPS * (1 - offset**2 - NOISE**2)

    for context, offset in (("own", 0), ("none", 0.3), ("other", 0.6)):
        assert good["estimate_by_context"][context] == pytest.approx(closed_form(offset), abs=0.25)
    assert bad["estimate"] == pytest.approx(closed_form(0.8), abs=0.4)
    assert good["interval"][0] < closed_form(0) < good["interval"][1] < good["interval"][0] + 1
    assert good["verdict"] == "better" and bad["verdict"] != "better" and good["next_logs"] is None
    # With gain 1/2, x halves its distance to the drift at each step. The logs end around twice the drift.
    logged_variance, own_variance = (0.8**2 / 3 + NOISE**2) / 0.75, NOISE**2 / 0.75
    worth = 2 * 0.3**2 + (0.3**2 + logged_variance - own_variance) / 3
    assert found(judge, Steering(gain=0.5))["left_behind"] == pytest.approx(worth, abs=0.12)

    for unit, dataset in zip(good["units"], open_benchmark("lab/line").tasks("id"), strict=True):
        assert unit["logged"] == pytest.approx(np.mean([episode.rewards.sum() for episode in dataset]), abs=1e-5)
        errors = unit["prediction_error_by_context"]
        assert errors["own"] < errors["none"] < errors["other"]
    # The log's u is −x/2 plus noise that is uniform within 0.8, and a unit of u is ten of the action.
    assert found(judge, Steering(gain=0, push=1))["action_distance"][0] == pytest.approx(10, abs=0.7)


def test_no_side_is_taken_unless_every_log_declares_what_its_controller_saw(store, monkeypatch):
    monkeypatch.setattr(judging, "FEWEST_UPDATES", 150)
    write("lab/line/train/a-v0", 0.0, controller_saw_only_these="no")
    write("lab/line/id/b-v0", 0.0)
    judge = judge_of("lab/line", 150)
    for method, sign in ((Steering(), 1), (Steering(gain=0, push=0.2), -1)):
        entry = found(judge, method)
        assert min(sign * np.array(entry["gain_interval"])) > 0 and entry["estimate"] == entry["logged"] + entry["gain"]
        assert entry["verdict"] == entry["units"][0]["verdict"] == "unclear"
        assert table.in_words(entry).count("--controller-saw-only-these") == 1


def test_built_data_needs_no_declaration_unless_it_was_edited():
    built = {"recipe": {"source": "teacher"}, "recipe_hash": "a", "sha256": "b"}
    kinds = built, built | {"recipe": {"source": "import"}}, {"recipe": built["recipe"]}, {}
    assert [logs.is_declared([Mock(storage=Mock(metadata=each))]) for each in kinds] == [True, False, False, False]


@pytest.mark.parametrize("declared", [True, False])
def test_an_unlogged_cause_is_not_trusted_whatever_was_declared(store, monkeypatch, declared):
    monkeypatch.setattr(judging, "FEWEST_UPDATES", 1)
    for name in ("train/a", "id/b"):
        write(f"lab/gusts/{name}-v0", 0.0, 50, spread=0.3, wind=0.5, controller_saw_only_these=declared)
    entry = found(judge_of("lab/gusts", 1), Steering())
    for row in (entry, *entry["units"]):
        assert row["verdict"] == "do not trust" and judging.UNLOGGED_CAUSE in row["doubts"]


def test_a_log_without_variety_is_not_trusted_with_other_actions(store, monkeypatch):
    for name in ("train/a", "id/b"):
        write(f"lab/strict/{name}-v0", 0.0, spread=0.0, episodes=12)
    given = []
    monkeypatch.setattr(
        "cdcwm_agent.evaluation.offline.judge.fitted",
        lambda *arguments: given.extend(arguments[:2]) or fitted(*arguments),
    )
    judge = judge_of("lab/strict", 1)
    learned = {float(each.steps.observations[0]) for units in given for log in units for each in log}
    assert len(learned) == 21 and not learned & {float(each.steps.observations[0]) for each in judge.units[0].context}
    alike, unlike = (found(judge, Steering(0.5, push)) for push in (0.0, 0.4))
    assert alike["action_distance"][0] < 0.3 and unlike["action_distance"][0] == pytest.approx(4, abs=0.3)
    assert unlike["unfamiliar_steps"] > 0.9 and "unlike any in the log" in " ".join(unlike["doubts"])
    assert alike["estimate_by_context"]["other"] is None
    # The logged controller itself gains nothing and leaves nothing behind, however poor the model is.
    itself = Steering(0.5)
    itself.belief = lambda *_: Mock(act=lambda observations, sample: -observations / 2)
    same = found(judge, itself)
    assert same["action_distance"][0] < 1e-5 and abs(same["left_behind"]) < 1e-4
    assert same["gain"] == pytest.approx(0, abs=1e-4) and np.ptp(same["gain_interval"]) < 1e-3


@pytest.mark.slow
def test_terminations_and_uneven_lengths_count(store):
    write("lab/cliff/train/a-v0", 0.0, fall=0.7, episodes=150)
    write("lab/cliff/id/b-v0", 0.0, fall=0.7, episodes=150)
    judge = judge_of("lab/cliff", 1000)
    # Pushed to 0.7, each step is the last with a chance of a half. The model blurs that edge, and gives up to 1.6
    # where this is 1.0. With no terminations it would give 4.
    falling = (1 - 0.7**2 - NOISE**2) * sum(0.5**step for step in range(STEPS))
    assert found(judge, Steering(push=0.7))["estimate"] == pytest.approx(falling, abs=0.7)
    assert found(judge, Steering())["estimate"] == pytest.approx(STEPS * (1 - NOISE**2), abs=0.3)

    write("lab/uneven/train/a-v0", 0.0)
    write("lab/uneven/id/b-v0", 0.0, lengths=[2, 2, 10, 10] * 20)
    judge = judge_of("lab/uneven", 1000)
    assert found(judge, Steering())["estimate"] == pytest.approx(6 * (1 - NOISE**2), abs=0.2)


def test_a_log_is_divided_without_overlap_or_loss(store):
    rng = np.random.default_rng(0)
    for trial in range(6):
        lengths = rng.integers(1, rng.choice([4, 300]), rng.integers(2, 14)).tolist()
        write(f"lab/any/train/{trial}-v0", 0.0, lengths=lengths)
        benchmark = open_benchmark("lab/any")
        unit = logs.held_out_unit(dataset := benchmark.tasks("train")[-1], benchmark.spaces)
        starts = [float(episode.steps.observations[0]) for episode in unit.context + unit.rest]
        assert sorted(starts) == sorted(float(episode.observations[0, 0]) for episode in dataset)
        assert 1 <= len(unit.context) <= len(unit.rest)


def test_the_rest_has_the_lengths_of_the_whole_log_and_enough_episodes(store):
    write("lab/any/train/a-v0", 0.0, lengths=[2, 2, 10, 10] * 2)
    benchmark = open_benchmark("lab/any")
    whole, thinned = (logs.held_out_unit(benchmark.tasks("train")[0], benchmark.spaces, most) for most in (99, 1))
    assert np.mean([len(episode) for episode in whole.rest]) == 6
    assert (len(thinned.context), len(thinned.rest), len(thinned.returns)) == (1, 5, 8)


def episode(length, terminated=False, reward=1.0):
    zeros = torch.zeros(length, 1)
    return logs.Episode(Transitions(zeros, zeros, torch.full((length,), reward), zeros), terminated)


def test_each_unit_has_its_own_time_limit():
    def longest_rollout(log, declared=None):
        model = fitted([log], [[episode(12)]], 0, (), Recent()).model
        replay = rollouts.Replay(model, {0: logs.Unit("a", "a", [], log, np.zeros(1), declared)}, len(log))
        agent = Candidate(Steering(), Inference()).adapted([[]] * len(replay.starts))
        return len(replay.rolled(agent, replay.starts).alive), model.can_terminate

    assert longest_rollout([episode(2, True), episode(4)], declared=20) == (4, True)
    assert longest_rollout([episode(4, True)] * 3) == (4, False)  # the time limit, called a termination
    assert longest_rollout([episode(2, True), episode(4, True)]) == (12, True)
    assert longest_rollout([episode(2, True), episode(4, True)], declared=20) == (20, True)


@pytest.mark.parametrize("noise, better", [(1, 20), (0, 120)])
def test_a_fits_error_tells_learned_noise_from_learned_detail(noise, better):
    def fit(updates):
        torch.manual_seed(0)
        seen, actions, luck = torch.randn(3, 80, 1, 1)
        moves = (3 * actions).sin() * (1 - noise) + luck * noise
        steps = map(Transitions, seen, actions, moves[..., 0], seen + moves)
        return fitted([[logs.Episode(each, False) for each in steps]], [], updates, (), Recent())

    assert min(map(fit, (20, 120)), key=lambda each: each.error).updates == better


@pytest.mark.parametrize("length", [0, 2])
def test_the_logged_actions_and_disturbances_give_the_logged_steps(length):
    torch.manual_seed(length)
    levels = [torch.eye(count)[torch.randint(count, (41,))] for count in (3, 2)]
    seen, recent = torch.cat([torch.randn(41, 2), *levels], 1), Recent(7, 1, length, [1])
    log = logs.Episode(Transitions(seen[:-1], 2 * torch.rand(40, 1) - 1, torch.randn(40), seen[1:]), False)
    model = fitted([[log]], [], 2, [3, 2], recent).model
    steps, codes = log.seen_with(recent).steps.map(lambda part: part.expand(MEMBERS, *part.shape)), model.codes
    codes = codes.expand(-1, 40, -1)
    given = model.disturbances(steps, codes)
    same, other = (model.step(steps.observations, each, codes, given)[0] for each in (steps.actions, -steps.actions))
    torch.testing.assert_close(same, steps, atol=1e-3, rtol=0)
    assert (other.next_observations != steps.next_observations).any((0, 1))[:2].tolist() == [True, False]


def test_a_shift_counts_by_the_spread_within_its_unit_however_far_the_others_lie(store):
    for split, levels in (("train", [0, 100]), ("id", [-100])):
        for index, level in enumerate(levels):
            write(f"lab/tanks/{split}/unit{index}-v0", drift=0.0, level=level)
    judge = judge_of("lab/tanks", 1)
    replay = rollouts.Replay(judge.model, {0: judge.units[0]}, 4)
    spread = logs.joined(judge.units[0].rest).observations.std(correction=0)
    np.testing.assert_allclose(replay._apart(replay.starts + spread, replay.starts), 1, rtol=1e-3)


def test_the_agent_keeps_the_limits_and_meets_the_known_inputs(store):
    judge = CHECK["judge_of"]("pumps", 0, updates=1, days=6)
    wild = CHECK["Scripted"](CHECK["Law"](), judge.spaces)
    wild.law = Mock(wishes=lambda seen: (seen[:, 0] % 2, seen[:, 0] % 2))
    replay = rollouts.Replay(judge.model, {0: judge.units[0]}, 2)
    steps = replay.rolled(Candidate(wild, Inference()).adapted([[]] * 2 * MEMBERS), replay.starts).steps
    drives, relays = judge.spaces.native_action(steps.actions.numpy()).T
    np.testing.assert_allclose(abs(np.diff(drives)), 0.3, atol=1e-4)
    assert (relays == np.arange(24) // 3 % 2).all()
    assert (steps.observations[:, :, :2] == judge.units[0].rest[0].steps.observations[:, None, :2]).all()


def evidence(gain, returns=(-0.1, 0.1), logged=0.0, unfamiliar=0.0, left=0.0, remaining=0.0, doubt=0.0, distance=(0,)):
    """`logged` is the mean return of the replayed episodes, whose luck the agent shares."""
    unit, luck = logs.Unit("a", "a", [], [episode(1)] * 5, np.tile(returns, 50)), logged + np.linspace(-1, 1, 5)
    own = {"own": gain + luck + doubt * np.linspace(-1, 1, MEMBERS)[:, None]}
    return Evidence(unit, luck, own, np.full((MEMBERS, 5), left), remaining, {}, np.array(distance), unfamiliar)


@pytest.mark.parametrize(
    ("units", "verdict"),
    [
        ([{"gain": 5}], "better"),
        ([{"gain": -5}], "worse"),
        ([{"gain": 5, "doubt": 3}], "unclear"),
        ([{"gain": -1, "logged": 5.0}], "worse"),
        ([{"gain": 5, "left": -1}], "better"),
        ([{"gain": 5, "left": -6}], "unclear"),
        ([{"gain": -5, "left": 6}], "unclear"),
        ([{"gain": 0, "left": 6}], "unclear"),
        ([{"gain": 5, "remaining": 1}], "unclear"),
        ([{"gain": 9}, {"gain": 0}, {"gain": -3}], "unclear"),
        ([{"gain": 5, "returns": (0.0, 0.0)}], "do not trust"),
        ([{"gain": 5, "unfamiliar": 0.9}, {"gain": 4}], "better"),
        ([{"gain": 5, "unfamiliar": 0.6}] * 4 + [{"gain": -1}], "do not trust"),
    ],
)
def test_verdicts(units, verdict):
    assert summary([evidence(**unit) for unit in units])["verdict"] == verdict


@pytest.mark.parametrize("dithers, name, words", [([0.01, 0.5], "kw", "of 2,"), ([0.5, 0.01], "valve", "of 0.2,")])
def test_the_advice_is_about_the_action_that_the_agent_moves_furthest_beyond_its_dither(dithers, name, words):
    units = [evidence(1, doubt=1, distance=[2, 0.2])]
    spaces = Spaces(Box(0, 1, (1,)), Box(np.float32([10, 0]), np.float32([30, 2])))
    plan = advice.next_logs(units, 1, np.array(dithers), spaces, ["kw", "valve"])
    # The new steps have five times the variance, so half as many again take ±1.7 below the gain of 1.
    assert (plan["action"], plan["episodes"]) == (name, 50)
    assert plan["reach"] == pytest.approx(np.ptp(summary(units)["gain_interval"]) / 2 / (1 + 5 / 2) ** 0.5, rel=0.05)
    assert words in table.in_words(summary(units) | {"units": [], "next_logs": plan})


def test_the_advice_names_a_relay_by_its_share_of_steps_and_asks_for_units_where_they_differ():
    spaces = Spaces(Box(0, 1, (1,)), gymnasium.spaces.Discrete(2))
    units = [evidence(gain, distance=[0.1]) for gain in (-3, 3)]
    plan = advice.next_logs(units, 0, np.array([0.01, 0.01]), spaces, ["fan"])
    words = table.in_words(summary(units) | {"units": [], "next_logs": plan})
    assert "set fan to another level at a random 10% of the steps" in words and "hold out 14 more" in words


def test_a_unit_with_small_returns_keeps_its_digits():
    units = [evidence(900), evidence(0.25)]
    entry = summary(units) | {"units": [summary([each]) for each in units]}
    assert [row["estimate"] for row in table.cells(entry, ["kw"])] == ["900", "0.250", "450"]


def test_moving_an_action_that_never_varied_is_unfamiliar_beside_varied_ones():
    torch.manual_seed(0)

    def steps(first_action):
        actions = torch.cat([torch.full((50, 1), first_action), 2 * torch.rand(50, 5) - 1], 1)
        return Transitions(torch.randn(50, 1), actions, torch.zeros(50), torch.zeros(50, 1))

    familiarity = Familiarity([logs.Episode(steps(0.0), False) for _ in range(6)], lambda states: states)
    same, moved = (
        familiarity.unfamiliar_share(steps(first).map(lambda part: part[:, None]), torch.ones(50, 1))
        for first in (0.0, 0.3)
    )
    assert same < 0.25 and moved == 1


@pytest.mark.parametrize("shared, members_differ", [(0, 0), (0.5, 0), (1, 0), (1, 3)])
def test_the_interval_holds_chance_as_often_as_it_says(shared, members_differ):
    rng = np.random.default_rng(0)

    def holds():
        logged, own = 3 * rng.normal(size=40), rng.normal(size=12)
        returns = shared * logged[:12] + own + members_differ * (rng.normal(size=(MEMBERS, 1)) + rng.normal())
        unit = logs.Unit("a", "a", [], [episode(1)] * 30, logged)
        entry = summary([Evidence(unit, logged[:12], {"own": returns}, 0 * returns, 0, {}, np.zeros(1), 0)])
        return [low < 0 < high for low, high in (entry["gain_interval"], entry["interval"])]

    np.testing.assert_allclose(np.mean([holds() for _ in range(400)], 0), 0.9, atol=0.045)


@pytest.fixture(scope="module")
def small_judge():
    from rooms import FLAT, write_unit

    datasets = [write_unit(f"offline/rooms/id/{seed}-v0", seed, shift=-20) for seed in (0, 1)]
    return Judge({"id": datasets}, [], FLAT, 1)


@pytest.mark.parametrize("name", [name for name in METHODS if not METHODS.find(name).is_told_the_task])
def test_every_method_can_be_judged(small_judge, name):
    method, _ = small_method(name)
    before = torch.get_rng_state()
    entry = found(small_judge, method)
    assert entry["interval"][0] <= entry["estimate"] <= entry["interval"][1] and entry["verdict"] == "do not trust"
    assert torch.equal(before, torch.get_rng_state())
    if name in ("blind", "cdcwm"):
        assert len(set(entry["estimate_by_context"].values())) == (1 if name == "blind" else 3)


def test_train_evaluate_and_report(store, no_pictures, capsys, monkeypatch):
    write("lab/line/train/a-v0", 0.0, 4)
    write("lab/line/id/b-v0", 0.3, 8, unit=NAME)
    write("lab/line/id/lone-v0", 0.3, 1)
    write("lab/line/val/lone-v0", 0.3, 1)
    command = "--benchmark lab/line --method focal --preset smoke --steps 2 --scoring.curve-points 0 --out runs/a"
    train.main(command.split())
    printed, file = capsys.readouterr().out, Path("runs/a/results-offline.json")
    assert NAME in printed and "only 20 updates" in printed and "only one episode: lab/line/id/lone-v0" in printed
    first = json.loads(file.read_bytes())["offline"]
    train.main(command.split())
    again = capsys.readouterr()
    assert NAME in again.out and "Learning a model" not in again.err

    # As the release wrote it, with no word of the controller.
    stored = json.loads(file.read_bytes())
    del stored[logs.SAW_ONLY_THESE], stored["estimator"], stored["offline"]["id"]["next_logs"]
    for row in (stored["offline"]["id"], *stored["offline"]["id"]["units"]):
        del row["gain"], row["withheld"], row["left_behind"], row["lasting_gain_interval"]
        row |= {"verdict": "better", "doubts": []}
    file.write_text(json.dumps(stored))
    report.main(["runs"])
    assert ",unclear," in (rows := Path("runs/report/tables/offline-1.csv").read_text()) and "better" not in rows
    train.main(command.split())
    assert "Learning a model" in capsys.readouterr().err and json.loads(file.read_bytes())["offline"] == first
    shutil.rmtree("runs/a/superseded")

    monkeypatch.setattr(gymnasium, "make", None)
    monkeypatch.setattr(minari.MinariDataset, "recover_environment", None)
    evaluate.main("runs/a --offline --model-updates 1".split())
    assert "only 1 updates" in capsys.readouterr().out
    assert json.loads(next(Path("runs/a/superseded").iterdir()).read_bytes())["offline"] == first
    evaluate.main("runs/a --offline".split())
    assert json.loads(file.read_bytes())["offline"] == first
    evaluate.main("runs/a --offline --inference.window 1".split())
    assert json.loads(file.read_bytes())["offline"] == first
    next(file.parent.glob("results-offline-*.json")).unlink()
    for flags, complaint in {
        "--offline --scoring.episodes 9": "--scoring.episodes has no effect",
        "--offline --video": "--video has no effect",
        "--offline --model-updates 0": "from 1",
        "--model-updates 9": "without --offline",
        "--offline --scoring.splits val": "--episode or --horizon",
    }.items():
        with pytest.raises(UsageError, match=complaint):
            evaluate.main(["runs/a", *flags.split()])

    capsys.readouterr()
    report.main(["runs"])
    page, said = Path("runs/report/index.html").read_text(encoding="utf-8"), capsys.readouterr()
    assert "missing" not in said.out and "left out" not in said.err and "<b>=" not in page
    assert "[red]&lt;b&gt;=$a$" in base64.b64decode(re.search(r"base64,([^\"]+)", page)[1]).decode()
    *_, overall = csv.DictReader(Path("runs/report/tables/offline-1.csv").read_text(encoding="utf-8").splitlines())
    assert float(overall["estimate"]) == first["id"]["estimate"]

    for declared in (False, True):
        minari.load_dataset("lab/line/id/b-v0").storage.update_metadata({logs.SAW_ONLY_THESE: declared})
        report.main(["runs"])
        assert ("no longer declares" not in capsys.readouterr().err) == declared
        assert Path("runs/report/tables/offline-1.csv").exists() == declared

    shutil.rmtree(store / "lab/line/id/lone-v0")
    report.main(["runs"])
    assert "have changed since" in capsys.readouterr().err and not Path("runs/report/tables/offline-1.csv").exists()


def test_a_method_that_needs_task_parameters_is_refused():
    from rooms import untrained

    with pytest.raises(UsageError, match="oracle must be told task parameters"):
        evaluate.main([str(untrained("run", "oracle")), "--offline"])


@pytest.mark.slow
def test_a_small_gain_is_seen_through_a_delay_and_a_borrowed_one_is_not_better(store):
    rows = {row["agent"]: row for row in CHECK["measured"]("room", 0, CHECK["judge_of"]("room", 0))}
    for row in (rows["5%"], rows["draining"]):
        assert 0 < float(row["low"]) < float(row["true_gain"]) < float(row["high"])
        assert float(row["lasting_low"]) < float(row["true_lasting_gain"]) < float(row["lasting_high"])
    assert rows["5%"]["verdict"] == "better"
    assert rows["draining"]["verdict"] == "unclear" and float(rows["draining"]["true_lasting_gain"]) < 0


def test_the_pages_tables_are_those_of_the_recorded_rows():
    page = CHECK["PAGE"].read_text(encoding="utf-8")
    assert page.count("<!-- table:") == 1 and page == CHECK["refreshed"](page)
