"""What `edit_model` changes must act as it would in a recompiled model, or be refused."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

from contextual_envs import MujocoSimulation, UsageError

SCENE = """<mujoco><worldbody>
  <geom name="floor" type="plane" size="5 5 .1"/>
  <body name="ball" pos="0 0 .5"><freejoint/><geom name="ball" size=".1"/></body>
  <body name="arm" pos="2 0 1">
    <joint name="hinge" axis="0 1 0"/><geom name="arm" size=".05" pos=".3 0 0"/>
    <geom name="mark" size=".01" contype="0" conaffinity="0" mass="0"/>
    <body name="hand" pos=".3 0 0">
      <joint name="wrist" axis="0 1 0" range="-90 90"/><geom name="hand" size=".05" pos=".2 0 0"/>
    </body>
  </body>
</worldbody><actuator><motor name="motor" joint="hinge" gear=".1"/></actuator></mujoco>"""


def rollout(model):
    data = mujoco.MjData(model)
    data.qvel[0], data.ctrl[:] = 1, 1
    mujoco.mj_step(model, data, 400)
    return np.concatenate([data.qpos, data.geom_xpos.ravel()])


def robot(**hooks):
    Path("scene.xml").write_text(SCENE)
    methods = dict.fromkeys(("step", "observe", "draw_start"))
    methods |= {name: classmethod(lambda cls, target, context, edit=edit: edit(target)) for name, edit in hooks.items()}
    simulation = type("Robot", (MujocoSimulation,), methods | {"model_file": Path("scene.xml").absolute()})()
    simulation.set_context({})
    return simulation


def setter(kind, name, field, value):
    def edit(model):
        getattr(getattr(model, kind)(name), field)[:] = value

    return edit


def test_the_edits_that_are_allowed_equal_recompiling():
    unedited = rollout(robot().model)
    for edit, old, new in [
        (setter("joint", "hinge", "armature", 0.1), '"hinge" axis', '"hinge" armature=".1" axis'),
        (setter("joint", "hinge", "damping", 0.1), '"hinge" axis', '"hinge" damping=".1" axis'),
        (setter("joint", "hinge", "stiffness", 2), '"hinge" axis', '"hinge" stiffness="2" axis'),
        (setter("joint", "hinge", "frictionloss", 1), '"hinge" axis', '"hinge" frictionloss="1" axis'),
        (setter("joint", "wrist", "range", np.radians([-5, 5])), "-90 90", "-5 5"),
        (setter("joint", "hinge", "axis", [0, 0.6, 0.8]), '"hinge" axis="0 1 0"', '"hinge" axis="0 3 4"'),
        (setter("joint", "hinge", "pos", [0.1, 0, 0]), '"hinge" axis', '"hinge" pos=".1 0 0" axis'),
        (setter("body", "hand", "pos", [0.5, 0, 0]), '"hand" pos=".3', '"hand" pos=".5'),
        (setter("geom", "mark", "pos", [0, 0, 0.2]), '"mark"', '"mark" pos="0 0 .2"'),
        (setter("geom", "ball", "friction", [3, 0.005, 0.0001]), '"ball" size', '"ball" friction="3" size'),
        (setter("actuator", "motor", "gear", [2, 0, 0, 0, 0, 0]), 'gear=".1"', 'gear="2"'),
    ]:
        expected = rollout(mujoco.MjModel.from_xml_string(SCENE.replace(old, new)))
        assert not np.allclose(expected, unedited, rtol=0, atol=1e-6), new
        np.testing.assert_allclose(rollout(robot(edit_model=edit).model), expected, rtol=0, atol=1e-8, err_msg=new)


@pytest.mark.parametrize(
    "edit, field",
    [
        (setter("body", "ball", "ipos", [0.05, 0, 0]), "body_ipos"),
        (setter("geom", "ball", "size", [0.3, 0, 0]), "geom_size"),
        (setter("geom", "ball", "pos", [0, 0, -0.2]), "geom_pos"),
        (setter("body", "ball", "pos", [0, 0, 2]), "body_pos"),
        (setter("joint", "hinge", "range", [-0.1, 0.1]), "jnt_range"),
        (setter("joint", "hinge", "axis", [0, 3, 4]), "jnt_axis"),
        (lambda model: model.body_gravcomp.put(1, 1.0), "body_gravcomp"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_edit_that_only_the_compiler_can_complete_is_refused(edit, field):
    with pytest.raises(UsageError, match=rf"Robot.edit_model changes {field}.*`edit_spec`"):
        robot(edit_model=edit)


def test_a_ball_enlarged_as_the_refusal_advises_rests_on_its_new_radius():
    def enlarge(spec):
        spec.body("ball").geoms[0].size = [0.3, 0, 0]

    assert rollout(robot(edit_spec=enlarge).model)[2] == pytest.approx(0.3, abs=0.01)
