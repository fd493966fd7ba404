"""Undo what has changed in MuJoCo since 2.1, in which D4RL was recorded."""

from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

Step = tuple[np.ndarray, Any, bool, bool, dict[str, Any]]
RENDER_MODES = ["human", "rgb_array", "depth_array", "rgbd_tuple"]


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


def restore_contacts(model: mujoco.MjModel) -> None:
    """For scenes in which moving parts touch each other: the old margins, and the old collider with one contact."""
    model.geom_margin[:] /= 2
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_NATIVECCD.value | mujoco.mjtDisableBit.mjDSBL_MULTICCD.value
