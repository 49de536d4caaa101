"""What `paper-2` takes from the C-DCWM authors' code, against calculations by hand."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from toys import array, random_store, small_method

import contextual_envs
from cdcwm_agent import UsageError, train
from cdcwm_agent.methods.base import Preset
from cdcwm_agent.methods.shipped.cdcwm.latents import latent_space
from cdcwm_agent.methods.shipped.cdcwm.method import CDCWM, CDCWMSettings
from cdcwm_agent.networks.context import MovingKeys
from cdcwm_agent.runs.config import configure
from cdcwm_agent.training import run
from contextual_envs.teachers.collector_recipe import paper_recipe

BASELINES = ("focal", "csro", "dora", "unicorn-ss", "unicorn-sup")


def test_keys_move_first_and_then_each_picks_among_all_queries():
    torch.manual_seed(0)
    keys, z, tasks = MovingKeys(4, 3, 0.7, 0.25, "queries"), torch.randn(3, 3), torch.tensor([2, 0, 2])
    moved, drawn = array(keys.keys.normal_()), {0: array(z[1]), 2: array(z[0] + z[2]) / 2}
    for task, mean in drawn.items():
        moved[task] += 0.25 * (mean - moved[task])
    queries = [drawn.get(task, moved[task]) for task in range(4)]
    nearness = np.array([[np.exp(-np.linalg.norm(query - key) / 0.7) for query in queries] for key in moved])
    with keys.moving(z.requires_grad_(), tasks):
        loss = keys.loss(z, tasks)
    assert loss.item() == pytest.approx(-np.log(nearness.diagonal() / nearness.sum(1)).mean(), rel=1e-5)
    np.testing.assert_allclose(keys.keys, moved, rtol=1e-5)
    assert torch.autograd.grad(loss, z)[0].abs().min() > 0


@pytest.mark.parametrize("name", BASELINES)
def test_the_baselines_start_orthogonal_see_next_states_and_draw_64(name):
    config = configure(method=name, preset="paper")
    method = config.make_method(random_store().problem(dynamics_vary=False))
    assert method.context_encoder.tokens.sees_next and config.policy == configure(method="blind", preset="paper").policy
    assert config.policy.changes_from(configure(preset="paper").policy) == {"batch": 64}
    for layer in (method.context_encoder.network[2], method.learner.policy[2]):
        torch.testing.assert_close(layer.weight @ layer.weight.T, torch.eye(256), atol=1e-4, rtol=0)
        assert not layer.bias.any()


def test_unicorn_decodes_the_batch_that_its_learner_gets():
    (method, data), seen = small_method("unicorn-sup", decodes="learner-batch", policy={"batch": 5}), {}
    method.decoder.register_forward_pre_hook(lambda _, inputs: seen.update(decoder=inputs[0]))
    method.learner.fit_values_and_policy = lambda experience: seen.update(learner=experience)
    method.update(data, 0, 1)
    states, z = seen["learner"].states.split([3, 5], -1)
    torch.testing.assert_close(seen["decoder"].flatten(0, 1), torch.cat([states, seen["learner"].actions, z], -1))


@pytest.mark.parametrize("dynamics_vary", [False, True])
def test_club_sees_the_reward_whenever_the_context_has_next_states(dynamics_vary):
    method, data = small_method("csro", dynamics_vary=dynamics_vary, club_sees_reward=True)
    context = data.transitions(torch.arange(3), 4)
    guesses = [method.guess(each)[0] for each in (context, context._replace(rewards=context.rewards + 1))]
    assert torch.equal(*guesses) != dynamics_vary


@pytest.mark.parametrize("kind", ["fsq-mse", "simnorm-cosine"])
def test_regressed_latents_are_half_as_wide_and_not_bounded_again(kind):
    model = configure(preset="paper", model={"latent": kind}).make_method(random_store().problem(True)).world_model
    latent, output = model.encode(torch.randn(2, 3)), torch.randn(2, 512)
    assert torch.equal(model.space.advance(latent, output), latent + output)
    assert not torch.equal(latent_space(kind, 512, [5, 3]).advance(latent, output), latent + output)


@pytest.mark.usefixtures("no_pictures")
def test_few_shot_can_count_steps_across_episodes():
    config = configure("point-robot", "focal", "smoke", steps=1, scoring={"context_steps": 47})
    context = run.train(config, "run")["few_shot"]["id"]["context"]
    assert context == {"source": "47 unscored steps: 10 random steps, then sampled actions", "transitions": 47}


def test_asking_for_episodes_is_never_ignored(capsys):
    def budget(flags):
        budget = train.parse(flags.split())[1].scoring.budget
        return budget.unscored

    assert budget("--preset paper") == "600 unscored steps"
    assert budget("--preset paper --scoring.context-episodes 3") == budget("--preset paper-1") == "3 unscored episodes"
    with pytest.raises(UsageError, match="context-steps"):
        budget("--scoring.context-episodes 2 --scoring.context-steps 9")
    with pytest.raises(SystemExit):
        budget("--scoring.context-episodes 0")
    assert "context-steps" in capsys.readouterr().err


def test_two_limits_are_refused_and_an_old_run_resumes_with_one():
    with pytest.raises(UsageError, match="Give one of them"):
        configure(scoring={"context_episodes": 3, "context_steps": 50})
    resumed = configure(preset="paper").resuming(configure(preset="paper-1", scoring={"context_episodes": 5}))
    assert (resumed.version, resumed.scoring.budget.unscored) == (1, "600 unscored steps")


def test_an_outsiders_own_paper_preset_also_stands_for_the_version_that_it_inherits(monkeypatch):
    class Settings(CDCWMSettings):
        pass

    ours = CDCWM.presets
    for settings in (Settings(), CDCWMSettings()):
        monkeypatch.setattr(CDCWM, "presets", ours | {"paper": Preset(7, settings)})
        assert configure(preset="paper-1").steps == 7
    # Whoever derives every entry from ours keeps every version.
    monkeypatch.setattr(CDCWM, "presets", {name: dataclasses.replace(each, steps=7) for name, each in ours.items()})
    assert (configure(preset="paper-1").steps, configure(preset="paper-1").model) == (7, CDCWMSettings())


def test_the_ring_keeps_the_control_suites_agents_from_step_650_000():
    family = contextual_envs.family("cheetah-ls")
    ring, plain = paper_recipe(family, "droq-ring"), paper_recipe(family)
    episodes = [SimpleNamespace(rewards=range(family.horizon), at=step) for step in ring.recordings() * 50]
    episodes.sort(key=lambda episode: episode.at)
    assert (len(kept := ring.kept(episodes)), kept[0].at, ring.tier) == (400, 650_000, "droq-ring")
    assert plain.kept(episodes) == episodes
