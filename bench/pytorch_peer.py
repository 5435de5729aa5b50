"""Readies a network for PyTorch, as a careful user would."""

from __future__ import annotations

from collections import Counter

from torch import fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

CONVOLUTIONS = (nn.Conv2d, nn.Conv3d)
BATCH_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d)


class _Tracer(fx.Tracer):
    """torchvision's video networks derive their own classes from Conv3d."""

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, CONVOLUTIONS) or bool(super().is_leaf_module(module, name))


def fold_batch_norm(model: nn.Module) -> nn.Module:
    """Folds, in place, each batch norm that is the only reader of a convolution."""
    if not any(isinstance(layer, BATCH_NORMS) for layer in model.modules()):
        return model  # which may be one that cannot be traced
    calls = [node for node in _Tracer().trace(model).nodes if node.op == "call_module"]
    counts = Counter(node.target for node in calls)
    modules = {node: model.get_submodule(node.target) for node in calls if counts[node.target] == 1}
    for node, norm in modules.items():
        if not isinstance(norm, BATCH_NORMS):
            continue
        (source,) = node.all_input_nodes
        if isinstance(modules.get(source), CONVOLUTIONS) and len(source.users) == 1:
            model.set_submodule(source.target, fuse_conv_bn_eval(modules[source], norm))
            model.set_submodule(node.target, nn.Identity())
    return model
