"""--init-from: the parts of a checkpoint that a new run starts with."""

import torch
from torch import nn

from plain_offline_rl.aliases import Args, Checkpoint, Env, Script
from plain_offline_rl.checkpoints import build_agent, find_part, load_weights
from plain_offline_rl.errors import require
from plain_offline_rl.files import sha256
from plain_offline_rl.tasks.envs import check_sizes
from plain_offline_rl.training.log_checks import read_attributes

SAME_FLAGS = ["hidden_sizes", "activation", "layer_norm"]  # which shape the networks
SAME_FLAGS += ["discount", "normalize_reward", "reward_scale", "reward_shift"]  # and what the critics' values mean


def load_start(script: Script, env: Env, args: Args, *same_flags: str) -> Checkpoint:
    start = load_weights(script, args.init_from)
    check_sizes(start, env)
    for key in (*SAME_FLAGS, *same_flags):
        theirs = start["args"].get(key, getattr(script.Args, key, None))
        require(vars(args).get(key) == theirs, f"--init-from {args.init_from} needs --{key} {theirs}")
    attributes = read_attributes(args.dataset)
    for key in {"observation_names", "action_names"} & start.keys() & attributes.keys():
        require(attributes[key] == start[key], f"--init-from {args.init_from} needs the columns {start[key]}, in order")
    scaling = start["scaling"]
    limits = script.find_scaling(env)["action_limits"]
    reach = (limits - scaling["action_center"]).abs() / scaling["action_radius"]
    require(reach.max() < 1.5, f"--init-from {args.init_from} cannot reach this task's wider actions: train afresh")
    scaling["action_limits"] = limits
    build_agent(script, start | {"args": vars(args)})  # which refuses any other flag that changes the networks
    return start


def starting_point(script: Script, env: Env, args: Args) -> Checkpoint:
    """The weights and the scaling, without the optimisers, schedules and random state."""
    start = load_start(script, env, args)
    agent = build_agent(script, start)
    held = start["optimizers"]
    weights = {path: held[path] for path in held if isinstance(find_part(agent, path), nn.Module)}
    return {"agent": start["agent"], "optimizers": weights, "scaling": start["scaling"]}


def continuation(script: Script, env: Env, args: Args) -> Checkpoint:
    """Adam's moments too, for fine-tuning. The rates stay this run's, as iql.py leaves the actor's at zero."""
    start = load_start(script, env, args, "normalize", "dropout")
    same_scale = not args.normalize_reward or start["dataset_sha256"] == sha256(script.find_dataset(args, env))
    require(same_scale, "--init-from needs the checkpoint's own dataset, by whose returns its rewards were scaled")
    with torch.random.fork_rng(devices=[]):
        fresh = script.Agent(start["shapes"], args)
    optimizers = dict(start["optimizers"])
    for path, state in optimizers.items():
        if "param_groups" in state:
            optimizers[path] = find_part(fresh, path).state_dict() | {"state": state["state"]}
    return {"agent": start["agent"], "optimizers": optimizers, "scaling": start["scaling"]}
