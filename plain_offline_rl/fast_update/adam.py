"""Adam without the graph breaks that PyTorch puts around an optimiser's `zero_grad` and `step`."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from plain_offline_rl.fast_update.gradients import GradientUse


class TraceableAdam(torch.optim.Adam):
    nothing: None  # Dynamo has one object for every literal None, and corrupts it if it is read back as a gradient
    use: GradientUse

    @classmethod
    def adopt(cls, optimizer: Any) -> None:
        """Make `optimizer` one of this class, with the state that its first step would create."""
        optimizer.__class__ = cls
        optimizer.nothing = None
        optimizer.use = GradientUse()
        optimizer.zero_grad()
        for group in optimizer.param_groups:
            if isinstance(group["lr"], Tensor):  # a checkpoint restores it on the CPU
                group["lr"] = group["lr"].to(group["params"][0].device)
            moments = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"]]
            for param in group["params"]:
                state = optimizer.state[param]
                state.setdefault("step", param.new_zeros((), dtype=torch.promote_types(param.dtype, torch.float32)))
                for name in moments:
                    state.setdefault(name, torch.zeros_like(param))

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.use.note("zero_grad")
        if not set_to_none:
            return super().zero_grad(set_to_none)
        self.drop_gradients()

    def drop_gradients(self) -> None:
        for group in self.param_groups:
            for param in group["params"]:
                param.grad = self.nothing

    def has_hooks(self) -> bool:
        """A traced step would not call them."""
        own = self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks
        return bool(own or _global_optimizer_pre_hooks or _global_optimizer_post_hooks)

    def step(self, closure: Any = None) -> Any:
        self.use.note("step")
        if closure is not None or not torch.compiler.is_compiling():
            return super().step(closure)
        with torch.no_grad():
            for group in self.param_groups:
                params = [param for param in group["params"] if param.grad is not None]
                if params:
                    step_group(group, params, [self.state[param] for param in params])


def step_group(group: dict[str, Any], params: list[Tensor], states: list[dict[str, Tensor]]) -> None:
    """PyTorch's rule. Its own function would have the compiler repeat the bias corrections for every weight."""
    beta1, beta2 = group["betas"]
    steps = torch.stack([state["step"].add_(1) for state in states])
    rates = group["lr"] / (1 - beta1**steps)
    scales = (1 - beta2**steps).rsqrt()
    corrections = torch.stack([rates, scales], 1)  # what is stacked is computed once, and stored
    for param, state, (rate, scale) in zip(params, states, corrections, strict=True):
        grad: Any = param.grad
        if group["maximize"]:
            grad = -grad
        if group["weight_decay"] and group["decoupled_weight_decay"]:
            param.mul_(1 - group["lr"] * group["weight_decay"])
        elif group["weight_decay"]:
            grad = grad + group["weight_decay"] * param
        mean = state["exp_avg"].lerp_(grad, 1 - beta1)
        square = state["exp_avg_sq"].mul_(beta2).add_((1 - beta2) * grad * grad)
        if group["amsgrad"]:
            square = state["max_exp_avg_sq"].clamp_(min=square)
        param.sub_(rate * mean / (square.sqrt() * scale + group["eps"]))
