"""The tutorial ends in an ONNX agent that is the Python one and beats the logged controller."""

import contextlib
import json
import shutil
import sys
from pathlib import Path

import minari
import numpy as np
import pytest
from follow_pages import ROOT, follow

import cdcwm_agent

pytestmark = pytest.mark.filterwarnings("error::cdcwm_agent.FarObservationWarning")


@contextlib.contextmanager
def followed(folder):
    """The folder that the tutorial ran in, and the names that its Python left."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", str(folder / "store"))
        patch.setattr(sys, "path", [*sys.path])
        patch.setattr("joblib.cpu_count", lambda: 1)
        with contextlib.chdir(folder), pytest.warns(UserWarning, match="names no environment"):
            names = follow(ROOT / "docs/from-logs.md")
        yield folder, names


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """Only the model behind the offline estimate is cut short."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cdcwm_agent.evaluation.offline.judge.MOST_UPDATES", 20)
        with followed(tmp_path_factory.mktemp("from-logs")) as outcome:
            yield outcome


def offline_estimate(folder):
    return json.loads((folder / "runs/heating/results-offline.json").read_text())["offline"]["id"]


@pytest.mark.slow
def test_the_whole_estimate_foresees_the_gain(tmp_path):
    with followed(tmp_path) as (folder, names):
        entry, onnx = offline_estimate(folder), names["agent"]
    (clinic,) = (unit for unit in entry["units"] if unit["unit"] == "clinic")
    gain = names["true_return"]("clinic", onnx.act) - clinic["logged"]
    assert entry["verdict"] == "better" and clinic["estimate"] - clinic["logged"] == pytest.approx(gain, rel=0.5)


def test_the_onnx_agent_is_the_python_one_keeps_its_bounds_and_beats_the_logs(tutorial):
    folder, names = tutorial
    held_out = [minari.load_dataset(name) for name in minari.list_local_datasets(prefix="my-lab/heating/id")]
    units = [each.storage.metadata["unit"] for each in held_out]
    assert (
        sorted(units) == [each["unit"] for each in offline_estimate(folder)["units"]] == ["clinic", "hostel", "office"]
    )
    for unit, dataset in zip(units, held_out, strict=True):
        python, onnx = cdcwm_agent.load(folder / "runs/heating"), names["OnnxAgent"](folder / "heating.onnx")
        for day in dataset.iterate_episodes(range(5)):
            python.adapt(day)
            onnx.adapt(day.observations[:-1], day.actions, day.rewards, day.observations[1:])
        np.testing.assert_allclose(onnx.z[0], python.z, atol=1e-5)

        seen = []

        def control(observations, onnx=onnx, seen=seen):
            seen.append((observations, onnx.act(observations)))
            return seen[-1][1]

        ours, logged = (names["true_return"](unit, each) for each in (control, names["logged_controller"]()))
        observations, actions = map(np.concatenate, zip(*seen, strict=True))
        differences = np.abs(actions - python.act(observations))
        print(f"{unit}: {logged:.0f} logged, {ours:.0f} ours, {np.sort(differences, 0)[-3:, 0]} kW from Python")
        # Which of two discrete codes is nearer can depend on the processor's rounding.
        assert (differences > 1e-4).mean() < 0.001
        assert 0 <= actions.min() < actions.max() <= 60
        assert ours > 0.7 * logged and logged < 0


def test_the_example_needs_only_onnxruntime_and_numpy_and_notices_bad_input(tutorial, python):
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "onnx", "gymnasium", "cdcwm_agent", "contextual_envs"]))
from onnx_agent import OnnxAgent
agent = OnnxAgent({str(tutorial[0] / "heating.onnx")!r})
print(agent.act([[6, 292.65, -2]]).shape)
agent.act([[6, float("nan"), -2]])
"""
    done = python("-c", program, check=False, PYTHONPATH=str(ROOT / "examples"))
    assert done.stdout == "(1, 1)\n" and "training data: t_in. Check" in done.stderr and "is NaN" in done.stderr


def test_the_page_on_deploying_carries_on_from_it(tutorial):
    with contextlib.chdir(tutorial[0]), pytest.warns(UserWarning, match="names no environment"):
        names = follow(ROOT / "docs/deploying.md")
        assert Path("runs/new-season/agent.safetensors").exists()
    assert names["agent"].z.any() and (names["restarted"].z == names["agent"].z).all()
