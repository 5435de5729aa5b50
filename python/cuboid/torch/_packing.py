"""Between runs, the past lies as the engine's convolutions want it: with its channels last."""

import torch

_LEAST_RANK = 4  # of a picture with a batch


def packed(tensor: torch.Tensor) -> torch.Tensor:
    return (tensor.movedim(1, -1) if tensor.ndim >= _LEAST_RANK else tensor).contiguous()


def viewed(tensor: torch.Tensor) -> torch.Tensor:
    """With the module's own axes, and free to pack again."""
    return tensor.movedim(-1, 1) if tensor.ndim >= _LEAST_RANK else tensor


def unpacked(tensor: torch.Tensor) -> torch.Tensor:
    """Dense, as the module's own code would have left it."""
    return viewed(tensor).contiguous()
