"""Every option trains, resumes, loads and scores, and changes the result; senseless ones are refused."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from toys import point_robot, random_store, told

import cdcwm_agent
from cdcwm_agent import UsageError, evaluate, train
from cdcwm_agent.evaluation.protocols import PROTOCOLS
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.shipped.cdcwm.latents import LatentKind
from cdcwm_agent.policies import LEARNERS
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.training import run
from contextual_envs.plumbing import checkpoints

pytestmark = pytest.mark.usefixtures("no_pictures")
PAPERS_PROTOCOLS = ("zero_shot", "few_shot", "one_shot", "given_context")
SCORING = f"--scoring.curve-points 2 --scoring.protocols {' '.join(PAPERS_PROTOCOLS)}"
SMOKE = f"--benchmark point-robot --preset smoke --steps 16 {SCORING}"

# Each method, and what can be changed about it.
OPTIONS = {method: [] for method in METHODS} | {
    "cdcwm": [
        *(f"--model.latent {kind}" for kind in LatentKind.__args__[1:]),
        *(f"--model.objective {objective}" for objective in ("wm+focal", "wm", "infonce", "focal")),
        *(f"--model.z-bound {bound}" for bound in ("identity", "l2", "fsq")),
        *(f"--learner {learner}" for learner in LEARNERS if learner != "iql"),
        *(
            "--model.width-scale 2",
            "--model.layers norm-mish",
            "--model.layers relu",
            "--varies both",
            "--policy.batch 24",
            "--model.contrast-between --model.poor-contexts 0.5 --model.reward-gain 4",
            "--policy.favour-returns 8 --policy.sigma shared --policy.critic-scale 0.5",
        ),
    ],
    "cdcwm-plus": ["--model.boldness 0", "--model.z-noise 0", "--model.rollout-steps 1", "--varies both"],
    "focal": [
        "--model.width-scale 0.5",
        "--model.layers relu",
        "--learner td3bc",
        "--learner brac",
        "--model.encoder-until 0.5",
    ],
    "gentle": [
        *(f"--model.relabelling {kind}" for kind in ("policy", "dynamics", "none")),
        *("--model.models probabilistic", "--model.models oracle", "--varies both", "--learner iql"),
        "--model.encoder-until 0.5",
    ],
    "corro": ["--model.negatives reward-noise", "--learner td3bc", "--learner iql"],
    "borel": [
        "--model.reward-relabelling",
        "--learner td3bc",
        "--varies both",
        "--policy.td-steps 3",
        "--policy.favour-returns 8",
    ],
    "prompt-dt": ["--model.promptless 0.5", "--model.head-hidden 8", "--varies both", "--model.target-quantile 0.5"],
    "ad": ["--model.order dataset", "--model.tokens-per-episode 0", "--model.favour-returns 8", "--model.depth 1"],
    "dpt": ["--model.context-episodes 0", "--model.poor-contexts 0.5", "--model.width-scale 2"],
    "ic-iql": ["--learner td3bc", "--policy.td-steps 3", "--model.history-episodes 1"],
    "macaw": ["--model.layers relu", "--model.adapt-every 3", "--model.support-episodes 0"],
    "pearl": ["--learner brac", "--model.kl-in-reward-units"],
    "dreamer": ["--model.width-scale 0.5", "--model.layers relu"],
}


def trained(flags, out):
    _, config = train.parse(f"{SMOKE} {flags}".split())
    return run.train(config, out)


def log_without_times(folder):
    records = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in record.items() if "second" not in key} for record in records]


def interrupted_at_every_checkpoint(flags, out, monkeypatch):
    """Each attempt saves one checkpoint, and dies at the next, with log lines written since."""
    save, attempts = RunFolder.save_checkpoint, 0
    while True:
        attempts += 1
        saves = iter([save])

        def save_once(*arguments, saves=saves):
            if (real := next(saves, None)) is None:
                raise KeyboardInterrupt
            real(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(RunFolder, "save_checkpoint", save_once)
            try:
                return trained(flags, out), attempts
            except KeyboardInterrupt:
                continue


@pytest.mark.parametrize(
    ("method", "most"),
    [("cdcwm", 1), ("gentle", 0), ("ad", 0), *(pytest.param(each, None, marks=pytest.mark.slow) for each in OPTIONS)],
)
def test_options(method, most, monkeypatch):  # 19
    monkeypatch.setattr(checkpoints, "PARTS", 5)  # each costs a restart here
    outcomes = {}
    for index, option in enumerate(["", *OPTIONS[method][:most]]):
        flags, whole, cut = (
            f"--method {method} --benchmark {point_robot(method)} {option}",
            f"whole{index}",
            f"cut{index}",
        )
        results = trained(flags, whole)
        resumed, attempts = interrupted_at_every_checkpoint(flags, cut, monkeypatch)
        assert attempts >= 4, option
        assert Path(whole, "agent.safetensors").read_bytes() == Path(cut, "agent.safetensors").read_bytes(), option
        assert log_without_times(whole) == log_without_times(cut), option

        scores = tuple(results[protocol]["id"]["return"] for protocol in PAPERS_PROTOCOLS)
        assert scores == tuple(resumed[protocol]["id"]["return"] for protocol in PAPERS_PROTOCOLS), option
        assert np.isfinite(scores).all() and outcomes.setdefault(scores, option) == option

        evaluate.main([cut])  # from the exported weights
        assert json.loads(Path(cut, "results.json").read_text())["few_shot"] == results["few_shot"], option
        agent = cdcwm_agent.load(cut)
        agent.reset({"goal_x": 0.0, "goal_y": 0.5} if method == "oracle" else None)
        assert np.abs(agent.act([0.1, 0.2], sample=True)).max() <= 1


def test_every_method_gets_the_same_context_and_says_so():  # 24
    def contexts(method):
        flags = f"--benchmark {point_robot(method)} --steps 2 --scoring.protocols {' '.join(PROTOCOLS)}"
        results = trained(f"--method {method} {flags}", method)
        assert np.isfinite([results[protocol]["id"]["return"] for protocol in PROTOCOLS]).all()
        return {protocol: results[protocol]["id"]["context"] for protocol in PROTOCOLS}

    first, *others = map(contexts, METHODS)
    assert all(other == first for other in others)
    assert len({context["source"] for context in first.values()}) == len(PROTOCOLS)
    assert [first[protocol]["transitions"] for protocol in ("zero_shot", "one_shot", "given_context")] == [0, 20, 20]


def test_inference_options_change_the_result_and_its_name():
    trained("--varies both", "run")
    own = Path("run/results.json").read_bytes()
    mppi = (
        "--inference.planner mppi --inference.plan-samples 64 --inference.plan-iterations 2 --inference.plan-elites 8"
    )
    for flags in (
        "--inference.model-fit",
        mppi,
        f"{mppi} --inference.plan-horizon 2",
        f"{mppi} --inference.terminal-value",
        f"{mppi} --inference.model-fit",
    ):
        evaluate.main(f"run {flags}".split())
    results = [json.loads(path.read_text()) for path in Path("run").glob("results*.json")]
    assert sorted(each["method"] for each in results) == ["cdcwm", "cdcwm-fit", "cdcwm-fit-mppi", *["cdcwm-mppi"] * 3]
    assert len({each["few_shot"]["id"]["return"] for each in results}) == 6
    assert Path("run/results.json").read_bytes() == own


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("preset", ["cpu", "paper"])
def test_every_preset_can_take_a_step_of_every_phase(method, preset):
    data = random_store()
    policy = {"batch": 8} if METHODS[method].default_learner else None
    built = configure(method=method, preset=preset, model={"tasks_per_batch": 2}, policy=policy).make_method(
        told(data.problem(True))
    )
    for phase in built.phases(1):
        assert all(value.isfinite() for value in phase.update(data, 0, 1).values())


@pytest.mark.parametrize("preset", ["cpu", "smoke", "paper-1"])
def test_the_c_dcwm_papers_methods_share_their_learner_settings(preset):
    methods = ("cdcwm", "focal", "csro", "dora", "unicorn-ss", "unicorn-sup")
    assert len({configure(method=method, preset=preset).policy for method in methods}) == 1


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--method fokal", "Did you mean 'focal'.*Choose from: cdcwm, cdcwm-plus, focal"),
        ("--preset gpu", "Choose from: cpu, paper, smoke"),
        ("--learner td3", "Choose from: iql, cql"),
        ("--benchmark cheetah_ls", "Did you mean 'cheetah-ls'"),
        ("--benchmark contextual/ant-dir/exprt", "Did you mean 'contextual/ant-dir/expert'"),
        ("--benchmark ../elsewhere", "not a path"),
        ("--sed 1", "Did you mean '--seed'.*--benchmark"),
        ("--seed -1", "whole number from 0"),
        ("--steps 0", "whole number from 1"),
        ("--threads 0", "1 to 1024"),
        ("--device tpu", "Choose from: cpu"),
        ("--scoring.splits ood", "no split 'ood'. Choose from: train, val, id"),
        ("--scoring.protocols zero_shot --scoring.context-episodes 2", "no effect without few_shot"),
        ("--model.latent continuous-mse --model.levels 3 3", "no effect with the latent space"),
        ("--model.objective wm --model.temperature 2", "no effect with the objective wm"),
        ("--method focal --model.latent fsq-mse", "Unknown flag '--model.latent'"),
        ("--learner sac --policy.expectile 0.9", "Unknown flag '--policy.expectile'"),
        ("--method dreamer --learner iql", "learns its own policy"),
        ("--method dreamer --varies both", "no effect on dreamer"),
        ("--method pearl --model.encoder-until 0.5", "trains with the critic"),
        ("--method gentle --model.relabelling none --model.models oracle", "no effect without relabelling"),
        ("--method gentle --model.models oracle --benchmark finger-ls", "no `oracle`"),
        ("--method corro --model.negatives reward-noise --varies both", "cannot stand for other dynamics"),
        ("--method borel --model.reward-relabelling --varies dynamics", "presumes shared dynamics"),
    ],
)
def test_train_refuses_in_one_line_before_writing_anything(flags, message):
    with pytest.raises(UsageError, match=message) as refusal:
        train.main(f"--benchmark point-robot --preset smoke {flags}".split())
    assert "\n" not in str(refusal.value) and not Path("runs").exists()


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--model.latent fsq-msee", "fsq-msee.*'fsq-mse'"),
        ("--seed one", "--seed"),
        ("--scoring.splits test", "train.*val.*id.*ood"),
        ("--policy.discount 1.5", "from 0 to 1"),
        ("--model.learning-rate nan", "above 0"),
        ("--model.levels 4 3", "odd"),
        ("--model.latent simnorm-mse --model.latent-size 12", "multiple of 8"),
        ("--method ad --model.width 15", "multiple of 2"),
        ("--method macaw --model.discount 1", "Give a lower discount"),
    ],
)
def test_the_parser_refuses_a_bad_value_before_anything_is_written(flags, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        train.main(f"--benchmark point-robot --preset smoke {flags}".split())
    assert re.search(message, " ".join(capsys.readouterr().err.replace("│", " ").split()))
    assert not Path("runs").exists()


def test_evaluate_and_load_refuse():
    trained("--method focal", "runs/focal")
    for arguments, message in (
        ("runs/focal --inference.model-fit", "Unknown flag '--inference.model-fit'"),
        ("runs/focal --scoring.splits ood", "no split 'ood'"),
        ("runs", "not a run folder.*runs/focal"),
    ):
        with pytest.raises(UsageError, match=message):
            evaluate.main(arguments.split())
    with pytest.raises(UsageError, match="Did you mean 'window'"):
        cdcwm_agent.load("runs/focal", windows=4)
    with pytest.raises(UsageError, match=r"no effect without --inference\.planner mppi"):
        METHODS["cdcwm"].inference_with({"terminal_value": True})
    shutil.copy("runs/focal/config.json", "runs/focal/agent.safetensors")
    with pytest.raises(UsageError, match="damaged"):
        cdcwm_agent.load("runs/focal")
