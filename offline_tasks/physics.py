"""Undo what has changed in MuJoCo since 2.1, in which D4RL was recorded."""

from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

Step = tuple[np.ndarray, Any, bool, bool, dict[str, Any]]
RENDER_MODES = ["human", "rgb_array", "depth_array", "rgbd_tuple"]
RK4 = np.array([[3, 0, 0, 0], [0, 3, 0, 0], [0, 0, 6, 0], [1, 2, 2, 1]]) / 6  # each stage's mix of the slopes so far


class LegacyModel(MujocoEnv):
    """Compiles its file with the old masses and margins, after `edit` has had its say."""

    def edit(self, spec: mujoco.MjSpec) -> None:
        pass

    def _initialize_simulation(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        spec = mujoco.MjSpec.from_file(self.fullpath)
        self.edit(spec)
        model = spec.compile()
        for geom in spec.geoms:  # a capsule weighed as much as a cylinder that is longer by its radius
            if geom.type == mujoco.mjtGeom.mjGEOM_CAPSULE:
                built = model.geom(geom.id)
                geom.type, geom.alt.type = mujoco.mjtGeom.mjGEOM_CYLINDER, mujoco.mjtOrientation.mjORIENTATION_QUAT
                geom.fromto[0], geom.pos, geom.quat = np.nan, built.pos, built.quat
                geom.size[1] = built.size[1] + built.size[0] / 2
        legacy = spec.compile()
        model.body_mass, model.body_inertia = legacy.body_mass, legacy.body_inertia
        model.body_ipos, model.body_iquat = legacy.body_ipos, legacy.body_iquat
        model.geom_margin[model.geom_bodyid == 0] = 0  # the larger of two margins counted, where now they add up
        screen = model.vis.global_
        screen.offwidth, screen.offheight = max(screen.offwidth, self.width), max(screen.offheight, self.height)
        mujoco.mj_setConst(model, mujoco.MjData(model))
        return model, mujoco.MjData(model)

    def set_state(self, qpos: np.ndarray, qvel: np.ndarray) -> None:
        super().set_state(qpos, qvel)
        mujoco.mj_normalizeQuat(self.model, self.data.qpos)  # as `mj_forward` did


class FreeBody(LegacyModel):
    """Steps by plain Runge-Kutta. MuJoCo 4's own turns a free body differently, and has no option to undo that."""

    def _step_mujoco_simulation(self, ctrl: np.ndarray, n_frames: int) -> None:
        model, data = self.model, self.data
        data.ctrl = ctrl
        for _ in range(n_frames):
            qpos, qvel, slopes = data.qpos.copy(), data.qvel.copy(), np.zeros((4, 2, model.nv))
            for stage, weights in enumerate(RK4):
                mujoco.mj_forward(model, data)
                slopes[stage] = data.qvel, data.qacc
                velocity, acceleration = weights @ slopes.swapaxes(0, 1)
                data.qpos, data.qvel = qpos, qvel + model.opt.timestep * acceleration
                mujoco.mj_integratePos(model, data.qpos, velocity, model.opt.timestep)
            data.qacc_warmstart, data.time = data.qacc, data.time + model.opt.timestep


def restore_contacts(model: mujoco.MjModel) -> None:
    """For scenes in which moving parts touch each other: the old margins, and the old collider with one contact."""
    model.geom_margin[:] /= 2
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_NATIVECCD.value | mujoco.mjtDisableBit.mjDSBL_MULTICCD.value
