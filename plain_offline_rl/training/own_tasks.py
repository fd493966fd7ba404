"""Defaults and units for a task that no paper has settings for: a Gymnasium id, or none."""

from dataclasses import replace

import gymnasium as gym
import torch
from torch import Tensor

from plain_offline_rl.aliases import Args, Checkpoint, Row, Script
from plain_offline_rl.scripts import SCRIPTS, our_script

CAUTIOUS = {  # these hold the actor about as near to the data as TD3+BC does. The papers tune them for each task
    "rebrac": {"actor_bc_coef": 0.4},
    "fql": {"normalize_q_loss": True, "alpha": 1.0},
}
REWARD_FLAGS = {"normalize_reward": False, "reward_scale": 1, "reward_shift": 0}  # and the values that do nothing
MEAN_REWARD = 3  # in standard deviations, as in D4RL's locomotion. A smaller Q would make TD3+BC's λ larger


def is_own(env_id: str) -> bool:
    return env_id == "none" or ":" in env_id or (env_id in gym.registry and not env_id.startswith("d4rl/"))


def own_settings(script: Script, env_id: str) -> Row:
    """The defaults that the package chooses for this script and id."""
    if not is_own(env_id) or getattr(script, "PAPER", None) not in SCRIPTS or not hasattr(script.Args, "dataset"):
        return {}
    settings = {"normalize": True} | CAUTIOUS.get(script.PAPER, {})
    return {key: value for key, value in settings.items() if hasattr(script.Args, key)}


def with_own_settings(script: Script, defaults: Args, env_id: str) -> Args:
    """A default that a fork has changed stays as the fork has it."""
    changes = {}
    for key, value in own_settings(script, env_id).items():
        if getattr(defaults, key) == getattr(our_script(script.PAPER).Args, key, None):
            changes[key] = value
    return replace(defaults, **changes)


def observation_spreads(observations: Tensor) -> Tensor:
    """With no fixed epsilon, which would flatten a column in small units. A constant column gets its own size."""
    std, mean = torch.std_mean(observations, 0, correction=0)
    return std.where(std > 1e-6 * mean.abs(), mean.abs().clamp(min=1))


def reward_units(rewards: Tensor, terminals: Tensor) -> dict[str, Tensor]:
    """Where episodes terminate, the rewards' level decides whether that is good, so they are only scaled."""
    rewards = rewards.double()
    std, mean = torch.std_mean(rewards, correction=0)
    if terminals.any() or std <= 1e-6 * mean.abs():
        size = rewards.square().mean().sqrt()
        return {"reward_scale": 1 / size.where(size > 0, 1), "reward_shift": torch.zeros_like(size)}
    return {"reward_scale": 1 / std, "reward_shift": MEAN_REWARD - mean / std}


def in_agent_units(rows: Row, checkpoint: Checkpoint) -> Row:
    """One transition or many, with the rewards that the agent learns from. No policy gains by the shift."""
    scaling = checkpoint["scaling"]
    if "reward_scale" not in scaling:
        return rows
    rewards = torch.as_tensor(rows["rewards"], dtype=torch.float64)
    horizon = 1 / max(1 - checkpoint["args"]["discount"], 1e-6)
    terminals = torch.as_tensor(rows["terminals"], dtype=torch.float64)
    steps = 1 + terminals * (horizon - 1)  # a termination is paid the shift of all later steps
    return rows | {"rewards": (scaling["reward_scale"] * rewards + scaling["reward_shift"] * steps).float()}


def choose_units(data: dict[str, Tensor], checkpoint: Checkpoint) -> None:
    """Complete a new agent's `scaling`. A flag that changes rewards is meant for them as they are."""
    settings = checkpoint["args"]
    if "agent" in checkpoint or not is_own(settings["env"]) or not settings["normalize"]:
        return
    checkpoint["scaling"]["obs_std"] = observation_spreads(data["observations"])
    learns_values = "discount" in settings  # any other script reads returns as they were paid
    if learns_values and all(settings.get(flag, neutral) == neutral for flag, neutral in REWARD_FLAGS.items()):
        checkpoint["scaling"] |= reward_units(data["rewards"], data["terminals"])
