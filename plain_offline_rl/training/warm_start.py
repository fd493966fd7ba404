"""--init-from: the parts of a checkpoint that a new run starts with."""

from pathlib import Path

import torch
from torch import nn

from plain_offline_rl.checkpoints import build_agent, find_part, read_weights
from plain_offline_rl.contract import Checkpoint, Env, Row
from plain_offline_rl.errors import require
from plain_offline_rl.files import sha256
from plain_offline_rl.tasks.datasets import read_attributes
from plain_offline_rl.tasks.envs import check_sizes
from plain_offline_rl.training.own_tasks import action_units

SAME_FLAGS = ["hidden_sizes", "activation", "layer_norm"]  # which shape the networks
SAME_FLAGS += [
    "discount",
    "sparse",
    "normalize_reward",
    "reward_scale",
    "reward_shift",
]  # and what the critics' values mean
OF_THE_RUN = {"init_from", "run_dir", "resume", "seed", "max_timesteps", "offline_updates"}  # which any new run changes


def check_start(start: Checkpoint, checkpoint: Checkpoint, defaults: Row) -> None:
    settings = checkpoint["args"]
    traits = checkpoint["traits"]
    needs = f"--init-from {settings['init_from']} needs"
    for key in [*SAME_FLAGS, *traits.get("fixed_flags", [])]:
        theirs = start["args"].get(key, defaults.get(key))
        require(settings.get(key) == theirs, f"{needs} --{key} {theirs}")
    discount = start.get("traits", traits).get("bootstraps_with")  # whatever a fork calls its flag
    require(traits.get("bootstraps_with") == discount, f"{needs} the discount {discount}")
    attributes = read_attributes(settings.get("dataset"))
    names = start["columns"]
    for key in {"observation_names", "action_names"} & names.keys() & attributes.keys():
        require(attributes[key] == names[key], f"{needs} the columns {names[key]}, in order")


def scaling_for(env: Env, start: Checkpoint, path: str) -> Row:
    """The checkpoint's, with this task's limits."""
    check_sizes(start, env)
    scaling = start["scaling"]
    limits = action_units(env.action_space)["action_limits"]
    reach = (limits - scaling["action_center"]).abs() / scaling["action_radius"]
    require(reach.max() < 1.5, f"--init-from {path} cannot reach this task's wider actions: train afresh")
    return scaling | {"action_limits": limits}


@torch.random.fork_rng(devices=[])
def starting_point(
    env: Env,
    checkpoint: Checkpoint,
    args_class: type,
    agent_class: type,
    *,
    moments: bool = False,
    dataset: Path | None = None,
) -> Checkpoint:
    """The weights and the scaling of --init-from, as entries for the new run's checkpoint.

    With `moments`, the optimisers keep theirs, but have this run's rates. A `dataset` must be the one that it had.
    """
    settings = checkpoint["args"]
    start = read_weights(settings["init_from"], args_class, agent_class)
    scaling = scaling_for(env, start, settings["init_from"])
    check_start(start, checkpoint, vars(args_class()))
    shared = (settings.keys() & start["args"].keys()) - OF_THE_RUN
    if changed := sorted(key for key in shared if settings[key] != start["args"][key]):
        print("Changed ", ", ".join(f"--{key} from {start['args'][key]} to {settings[key]}" for key in changed))
    same_data = not dataset or start.get("dataset_sha256") == sha256(dataset)
    require(same_data, "--init-from needs the checkpoint's own dataset, by whose returns its rewards were scaled")
    agent = build_agent(start | {"args": settings}, args_class, agent_class)  # which refuses other sizes
    held = start["optimizers"]
    kept = {path: held[path] for path in held if moments or isinstance(find_part(agent, path), nn.Module)}
    if moments:
        fresh = agent_class(start["shapes"], args_class(**settings))
        for path, state in kept.items():
            if "param_groups" in state:
                kept[path] = find_part(fresh, path).state_dict() | {"state": state["state"]}
    return {"agent": start["agent"], "optimizers": kept, "scaling": scaling}
