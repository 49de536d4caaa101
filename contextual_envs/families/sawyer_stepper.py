"""Meta-World's step with less bookkeeping. The rewards are upstream's own, and a test holds all to upstream's bits."""

import math
import types
from typing import Any

import mujoco
import numpy as np

HAND_ORIENTATION = np.array([1.0, 0.0, 1.0, 0.0])
WIDEST_GRIP = 0.1  # m
FRAME = 18  # numbers: the hand, its opening, and two objects. An observation is two frames and the goal.


class Stepper:
    """Steps one upstream environment, and keeps the arrays that it would look up by name."""

    def __init__(self, env: Any) -> None:
        self._env, data = env, env.data
        self._hand, *self._claws = (data.body(name).xpos for name in ("hand", "rightclaw", "leftclaw"))
        self._pads = [data.geom(name).id for name in ("leftpad_geom", "rightpad_geom")]
        self._target, self._orientation, self._ctrl = data.mocap_pos[0], data.mocap_quat[0], data.ctrl
        # A copy of upstream's method that sees our Rotation, so that others' environments are left as they are.
        method = type(env)._get_quat_objects
        self._orientations_in = types.FunctionType(method.__code__, method.__globals__ | {"Rotation": Rotation})
        env.touching_object = self._is_gripped

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, float]:
        """From an action within ±1 to the observation, the reward and the success."""
        env, grip = self._env, action.item(3)
        self._target[:] = (self._target + action[:3] * env.action_scale).clip(env.mocap_low, env.mocap_high)
        self._orientation[:], self._ctrl[:] = HAND_ORIENTATION, (grip, -grip)
        mujoco.mj_step(env.model, env.data, env.frame_skip)
        mujoco.mj_rnePostConstraint(env.model, env.data)
        mujoco.mj_forward(env.model, env.data)
        observation = self._observation().clip(env.sawyer_observation_space.low, env.sawyer_observation_space.high)
        reward, info = env.evaluate_state(observation, action)
        return observation, float(reward), float(info["success"])

    def _observation(self) -> np.ndarray:
        env, observation, gap = self._env, np.zeros(2 * FRAME + 3), self._claws[0] - self._claws[1]
        observation[:3], observation[3] = self._hand, min(math.sqrt(gap.dot(gap)) / WIDEST_GRIP, 1.0)
        positions = env._get_pos_objects().reshape(-1, 3)
        objects = observation[4:FRAME].reshape(2, 7)[: len(positions)]
        objects[:, :3], objects[:, 3:] = positions, self._orientations_in(env).reshape(-1, 4)
        observation[FRAME:-3], env._prev_obs = env._prev_obs, observation[:FRAME]
        if not env._partially_observable:
            observation[-3:] = env._target_pos
        return observation

    def _is_gripped(self, geom: int) -> bool:
        data, forces = self._env.data, dict.fromkeys(self._pads, 0.0)
        for pair, address in zip(data.contact.geom.tolist(), data.contact.efc_address.tolist(), strict=True):
            if geom in pair:
                for pad in forces.keys() & pair:
                    forces[pad] += data.efc_force[address]
        return all(force > 0 for force in forces.values())


class Rotation:
    """What upstream uses of SciPy's, whose checks of a matrix cost as much as the physics (Shepperd's method)."""

    def __init__(self, matrix: np.ndarray) -> None:
        self._rows = matrix.tolist()

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> "Rotation":
        return cls(matrix)

    def as_quat(self) -> np.ndarray:
        (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = self._rows
        trace = xx + yy + zz
        largest = max(xx, yy, zz, trace)
        if xx == largest:
            x, y, z, w = 1 - trace + 2 * xx, yx + xy, zx + xz, zy - yz
        elif yy == largest:
            x, y, z, w = xy + yx, 1 - trace + 2 * yy, zy + yz, xz - zx
        elif zz == largest:
            x, y, z, w = xz + zx, yz + zy, 1 - trace + 2 * zz, yx - xy
        else:
            x, y, z, w = zy - yz, xz - zx, yx - xy, 1 + trace
        return np.array([x, y, z, w]) / math.sqrt(x * x + y * y + z * z + w * w)
