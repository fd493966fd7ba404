"""A linear layer in the forms that the compiler fuses with its neighbours."""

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
