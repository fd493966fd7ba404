"""Replays the single steps that were recorded in D4RL's own environments."""

import mujoco
import numpy as np


def set_task(sim, family, task, names):
    if family in ("antmaze", "maze2d"):
        sim.goal = task
    elif family == "pen":
        sim.model.body("target").quat = task
    elif family in ("door", "hammer"):
        sim.model.body("frame" if family == "door" else "nail_board").pos = task
    elif family == "relocate":
        sim.model.body("Object").pos, sim.model.site("target").pos = task[:3], task[3:]
    elif family == "kitchen":
        sim.noise_ratio, sim.to_do = 0, set(names[task.astype(bool)].tolist())


def replay_steps(env, family, steps):
    """For each row: the largest error in the observation, the error in the reward, and whether termination agrees."""
    sim, results = env.unwrapped, []
    env.reset(seed=0)
    for row, action in enumerate(steps["action"]):
        mujoco.mj_resetData(sim.model, sim.data)
        if "task" in steps:
            set_task(sim, family, steps["task"][row].astype(float), steps.get("task_names"))
        sim.set_state(steps["qpos"][row].astype(float), steps["qvel"][row].astype(float))
        results.append(env.step(action)[:3])
    obs, reward, terminated = map(np.array, zip(*results, strict=True))
    errors = np.abs(obs - steps["next_observation"]).max(1), np.abs(reward - steps["reward"])
    return *errors, terminated == steps["terminated"]
