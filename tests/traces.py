"""Replays twenty updates that the authors' code made in float64."""

import contextlib

import numpy as np
import pytest
import torch
from torch import nn

from helpers import DATA, make_agent
from plain_offline_rl.training.speed import use_bf16

SETTINGS = {  # those of each trace that differ from the script's defaults
    "td3_bc": {},
    "iql": {},
    "td3": {"warmup_steps": 0},
    "rebrac": {
        "hidden_sizes": 3 * (32,),
        "actor_lr": 1e-3,
        "critic_lr": 1e-3,
        "actor_bc_coef": 0.05,
        "critic_bc_coef": 0.5,
    },
    "fql": {"hidden_sizes": 4 * (32,)},
    "fql_min": {"hidden_sizes": 4 * (32,), "q_agg": "min"},
    "gciql": {"hidden_sizes": 3 * (32,)},
    "awac": {"hidden_sizes": 4 * (32,)},
    "cql": {"gap_weight": 5.0, "actor_lr": 3e-4},
    "cql_antmaze": {
        "gap_weight": 5.0,
        "critic_hidden_sizes": 3 * (32,),
        "actor_lr": 1e-4,
        "gap_floor": 5.0,
        "allowed_gap": 0.2,
        "target_samples": 10,
        "cloning_updates": 10,
    },
    "onestep": {"behaviour_share": 6 / 20, "critic_share": 8 / 20, "beta": 10.0},
}
NOISES = ["next_noise", "flow_noise", "noise", "penalty_noise", "penalty_next_noise"]  # in the order that we draw them


def read_trace(name, dtype=torch.float64):
    return {key: torch.tensor(value).to(dtype) for key, value in np.load(DATA / f"traces/{name}.npz").items()}


@contextlib.contextmanager
def in_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextlib.contextmanager
def draws(*values):
    """Inside, torch draws these in order, and all of them."""
    left = [*values]
    with pytest.MonkeyPatch.context() as patch:
        for name in ("rand", "randn"):
            patch.setattr(torch, name, lambda *shape, **_: left.pop(0).reshape(shape))
            patch.setattr(torch, f"{name}_like", lambda like: left.pop(0).reshape(like.shape))
        yield
    assert not left


def loss_error(trace, history):
    """The largest relative one."""
    errors = []
    for key in filter(lambda key: key.startswith("loss/"), trace):
        name = key.removeprefix("loss/") + "_loss"
        ours = np.array([torch.as_tensor(metrics[name], dtype=float).item() for metrics in history if name in metrics])
        theirs = trace[key].numpy()
        errors.append(np.abs((ours - theirs) / np.where(theirs == 0, 1, theirs)).max())
    return np.max(errors)


def parameter(agent, key):
    """Our parameter for a name in the trace, such as q1_target/0/weight or value/norm2/bias."""
    net, *rest = key.split("/")
    if rest == ["log_std"]:
        return agent.std_logit if hasattr(agent, "std_logit") else agent.log_std
    if "log_" in key:
        return agent.get_parameter(key.replace("/", "."))
    module = getattr(agent, "critics" + net[2:])[int(net[1]) - 1] if net[0] == "q" else getattr(agent, net)
    kind = nn.LayerNorm if rest[0].startswith("norm") else nn.Linear
    layers = [layer for layer in module.modules() if isinstance(layer, kind)]
    return getattr(layers[int(rest[0][-1])], rest[1])


def replay(script, monkeypatch, dtype=torch.float64, make_update=lambda agent, data: agent.update, name="", **settings):
    """The largest error in any final weight, and the largest relative error in any loss."""
    name = name or script.PAPER
    settings = SETTINGS[name] | settings
    trace = read_trace(name, dtype)
    batches = {key.removeprefix("batch/"): value for key, value in trace.items() if key.startswith("batch/")}
    if script.PAPER == "cql":  # whose traces have a row's draws after the row
        batches |= {key: value.transpose(1, 2) for key, value in batches.items() if value.ndim == 4}
    batch = {key: value[0].clone() for key, value in batches.items()}
    noises = [batch[key] for key in NOISES if key in batch]

    def next_noise(like):
        noises.append(noises.pop(0))
        return noises[-1].expand_as(like)

    monkeypatch.setattr(script, "sample", lambda data, *_: data)
    monkeypatch.setattr(torch, "randn_like", next_noise)
    monkeypatch.setattr(torch, "rand_like", lambda _: batch["time" if "time" in batch else "uniform"])
    torch.set_default_dtype(dtype)
    try:
        agent = make_agent(script, batch, max_timesteps=20, **settings)
    finally:
        torch.set_default_dtype(torch.float32)
    for key, value in trace.items():
        if key.startswith("initial/"):
            parameter(agent, key.removeprefix("initial/")).data.copy_(value)
    for name, module in agent.named_children():
        if name.endswith("_target"):
            module.load_state_dict(getattr(agent, name.removesuffix("_target")).state_dict())

    if agent.args.precision == "bf16":
        use_bf16(agent)
    update, history = make_update(agent, batch), []
    for step in range(1, 21):
        for key, value in batches.items():
            batch[key].copy_(value[step - 1])
        history.append({key: value.item() for key, value in update(batch, *agent.schedule(step)).items()})

    final = {key.removeprefix("final/"): value for key, value in trace.items() if key.startswith("final/")}
    assert len(final) == len(list(agent.parameters()))
    weight_errors = [(parameter(agent, key).detach() - value).abs().max().item() for key, value in final.items()]
    return np.max(weight_errors), loss_error(trace, history)
