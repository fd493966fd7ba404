"""A backward pass that the compiler can trace when the loss does not depend on every parameter."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.eval_frame import skip_code
from torch.overrides import TorchFunctionMode


class AllowUnused(TorchFunctionMode):
    """Dynamo's own `loss.backward(inputs=params)` fails on a parameter that eager PyTorch would skip."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        params = kwargs.get("inputs")
        if func is not Tensor.backward or len(args) + len(kwargs) > 2 or not isinstance(params, list):
            return func(*args, **kwargs)
        for param, grad in zip(params, torch.autograd.grad(args[0], params, allow_unused=True), strict=True):
            if grad is not None:
                param.grad = grad if param.grad is None else param.grad + grad


# After a graph break Dynamo would compile this method by itself, and then take one `func` for another
skip_code(AllowUnused.__torch_function__.__code__)
