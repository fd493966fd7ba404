"""Units for the actions of any task, and for all of one that no paper has settings for: a Gymnasium id, or none."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from plain_offline_rl.contract import Checkpoint, Env, Tensors
from plain_offline_rl.errors import require

MEAN_REWARD = 3  # in standard deviations, as in D4RL's locomotion. A smaller Q would make TD3+BC's λ larger


def is_own_task(env_id: str) -> bool:
    """Whether the id is Gymnasium's, a user's or `none`, and so no benchmark's."""
    return env_id == "none" or ":" in env_id or (env_id in gym.registry and not env_id.startswith("d4rl/"))


def action_units(space: gym.spaces.Box) -> Tensors:
    """An action with equal bounds has no range to divide by. `action_limits` still holds the policy to its value."""
    low, high = limits = torch.tensor(np.stack([space.low, space.high])).float()
    radius = (high - low) / 2
    return {"action_center": (high + low) / 2, "action_radius": radius.where(radius > 0, 1), "action_limits": limits}


def observation_epsilons(observations: Tensor) -> Tensor:
    """None for a column that varies, as a fixed one would flatten small units. A constant column gets its own size."""
    std, mean = torch.std_mean(observations, 0, correction=0)
    return (mean.abs().clamp(min=1) - std).where(std <= 1e-6 * mean.abs(), 0)


def reward_units(rewards: Tensor, terminals: Tensor) -> dict[str, Tensor]:
    """Where episodes terminate, the rewards' level decides whether that is good, so they are only scaled."""
    rewards = rewards.double()
    std, mean = torch.std_mean(rewards, correction=0)
    if terminals.any() or std <= 1e-6 * mean.abs():
        size = rewards.square().mean().sqrt()
        return {"reward_scale": 1 / size.where(size > 0, 1), "reward_shift": torch.zeros_like(size)}
    return {"reward_scale": 1 / std, "reward_shift": MEAN_REWARD - mean / std}


def find_units(data: Tensors, env: Env, checkpoint: Checkpoint) -> Tensors:
    """Entries for a new agent's `scaling`: those of the actions, and with --normalize any that an own task needs.

    Those are `obs_epsilon`, to add to the standard deviations, and `reward_scale` and `reward_shift`.
    """
    settings = checkpoint["args"]
    traits = checkpoint["traits"]
    units = action_units(env.action_space) if isinstance(env.action_space, gym.spaces.Box) else {}
    if is_own_task(settings["env"]) and settings.get("normalize"):
        require(data["observations"].is_floating_point(), "the observations are integers: pass --normalize False")
        units["obs_epsilon"] = observation_epsilons(data["observations"])
        if "bootstraps_with" in traits and not traits.get("changes_rewards"):
            units |= reward_units(data["rewards"], data["terminals"])
    return units


def in_agent_units(rows: Mapping[str, Any], checkpoint: Checkpoint) -> Tensors:
    """The actions and rewards of one transition or many, as far as the checkpoint's `scaling` changes them."""
    scaling = checkpoint["scaling"]
    changed = {}
    if "actions" in rows and rows["actions"].is_floating_point():
        changed["actions"] = (rows["actions"] - scaling["action_center"]).div_(scaling["action_radius"])
    if "reward_scale" in scaling:
        rewards = torch.as_tensor(rows["rewards"], dtype=torch.float64)
        horizon = 1 / max(1 - checkpoint["traits"].get("bootstraps_with", 0), 1e-6)
        terminals = torch.as_tensor(rows["terminals"], dtype=torch.float64)
        steps = 1 + terminals * (horizon - 1)  # a termination is paid the shift of all later steps, so no policy gains
        changed["rewards"] = (scaling["reward_scale"] * rewards + scaling["reward_shift"] * steps).float()
    return changed
