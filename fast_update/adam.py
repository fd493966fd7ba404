"""Adam without the graph breaks that PyTorch puts around an optimiser's `zero_grad` and `step`."""

from typing import Any

import torch
from torch.optim.adam import adam

SETTINGS = "lr", "eps", "weight_decay", "decoupled_weight_decay", "amsgrad", "maximize"


class TraceableAdam(torch.optim.Adam):
    nothing: None  # Dynamo has one object for every literal None, and corrupts it if it is read back as a gradient

    @classmethod
    def adopt(cls, optimizer: Any) -> None:
        """Make `optimizer` one of this class, with the state that its first step would create."""
        optimizer.__class__ = cls
        optimizer.nothing = None
        optimizer.zero_grad()
        for group in optimizer.param_groups:
            moments = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"]]
            for param in group["params"]:
                state = optimizer.state[param]
                state.setdefault("step", param.new_zeros((), dtype=torch.promote_types(param.dtype, torch.float32)))
                for name in moments:
                    state.setdefault(name, torch.zeros_like(param))

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            return super().zero_grad(set_to_none)
        for group in self.param_groups:
            for param in group["params"]:
                param.grad = self.nothing

    def step(self, closure: Any = None) -> Any:
        if closure is not None or not torch.compiler.is_compiling():
            return super().step(closure)
        with torch.no_grad():
            for group in self.param_groups:
                params = [param for param in group["params"] if param.grad is not None]
                states = [self.state[param] for param in params]
                adam(
                    params,
                    [param.grad for param in params],
                    [state["exp_avg"] for state in states],
                    [state["exp_avg_sq"] for state in states],
                    [state.get("max_exp_avg_sq") for state in states],
                    [state["step"] for state in states],
                    foreach=False,
                    beta1=group["betas"][0],
                    beta2=group["betas"][1],
                    **{name: group[name] for name in SETTINGS},
                )
