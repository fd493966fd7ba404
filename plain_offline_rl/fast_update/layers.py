"""Layers in the forms that the compiler makes the fastest code of."""

import math

import torch
from torch import Tensor, nn

NARROW = 8  # up to this many outputs, a fused loop beats a call of the matrix library


class FusibleLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() or self.bias is None:
            return super().forward(x)
        if self.out_features <= NARROW:
            return (x[..., None, :] * self.weight).sum(-1) + self.bias
        return x @ self.weight.T + self.bias


class SigmoidGELU(nn.GELU):
    """GELU's tanh form, by 1 + tanh(u) = 2 sigmoid(2u). On a CPU, the compiler's sigmoid is several times as fast."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() or self.approximate != "tanh":
            return super().forward(x)
        return x * torch.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


FASTER: dict[type, type] = {nn.Linear: FusibleLinear, nn.GELU: SigmoidGELU}
