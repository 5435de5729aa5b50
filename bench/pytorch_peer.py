"""PyTorch at its fastest without a compiler: FP16, batch norm folded, cuDNN's kernels chosen by
timing, the better of two memory formats, and replayed as a CUDA graph."""

from __future__ import annotations

import copy
import statistics
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


def fold_batch_norm(model: nn.Module) -> nn.Module:
    for parent in list(model.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            owner = parent
            if isinstance(conv, nn.Sequential):
                owner, (conv_name, conv) = conv, list(conv.named_children())[-1]
            is_conv = isinstance(conv, (nn.Conv2d, nn.Conv3d))
            if is_conv and isinstance(norm, (nn.BatchNorm2d, nn.BatchNorm3d)):
                setattr(owner, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    return model


def replay_ms(model: nn.Module, inputs: list[Tensor], repeats: int) -> float:
    for _ in range(3):
        model(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(*inputs)
    for _ in range(5):
        graph.replay()
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeats)]
    for start, end in events:
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in events))


def graph_ms(model: nn.Module, inputs: list[Tensor], repeats: int) -> float:
    torch.backends.cudnn.benchmark = True
    model = fold_batch_norm(copy.deepcopy(model)).cuda().half()
    inputs = [x.cuda().half() for x in inputs]
    last = torch.channels_last if inputs[0].dim() == 4 else torch.channels_last_3d
    with torch.no_grad():
        as_given = replay_ms(model, inputs, repeats)
        moved = [x.to(memory_format=last) for x in inputs]
        return min(as_given, replay_ms(model.to(memory_format=last), moved, repeats))
