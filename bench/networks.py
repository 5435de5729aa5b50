"""Full-size architectures for the benchmarks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Triple = tuple[int, int, int]


def _triple(value: int | Triple) -> Triple:
    return (value, value, value) if isinstance(value, int) else value


def conv_bn(
    cin: int,
    cout: int,
    kernel: int | Triple,
    stride: int | Triple = 1,
    *,
    groups: int = 1,
    pad: bool = True,
) -> nn.Sequential:
    k = _triple(kernel)
    padding = tuple(side // 2 for side in k) if pad else 0
    return nn.Sequential(
        nn.Conv3d(cin, cout, k, stride, padding, groups=groups, bias=False), nn.BatchNorm3d(cout)
    )


class SamePad(nn.Module):
    """TensorFlow's SAME padding as an explicit 5-D Pad, the way I3D ports write it."""

    def __init__(self, kernel: int | Triple, stride: int | Triple) -> None:
        super().__init__()
        totals = [max(k - s, 0) for k, s in zip(_triple(kernel), _triple(stride), strict=True)]
        self.pads = [
            side for total in reversed(totals) for side in (total // 2, total - total // 2)
        ]

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x, self.pads) if any(self.pads) else x


def _i3d_unit(cin: int, cout: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        SamePad(kernel, stride), conv_bn(cin, cout, kernel, stride, pad=False), nn.ReLU()
    )


def _i3d_pool(kernel: int | Triple, stride: int | Triple) -> nn.Sequential:
    return nn.Sequential(SamePad(kernel, stride), nn.MaxPool3d(kernel, stride))


class Inception(nn.Module):
    def __init__(self, cin: int, a: int, b1: int, b2: int, c1: int, c2: int, d: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            [
                _i3d_unit(cin, a, 1),
                nn.Sequential(_i3d_unit(cin, b1, 1), _i3d_unit(b1, b2, 3)),
                nn.Sequential(_i3d_unit(cin, c1, 1), _i3d_unit(c1, c2, 3)),
                nn.Sequential(_i3d_pool(3, 1), _i3d_unit(cin, d, 1)),
            ]
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], 1)


def _pooled_head(cin: int) -> nn.Sequential:
    return nn.Sequential(nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(cin, 400))


def i3d() -> nn.Module:
    return nn.Sequential(
        _i3d_unit(3, 64, 7, 2),
        _i3d_pool((1, 3, 3), (1, 2, 2)),
        _i3d_unit(64, 64, 1),
        _i3d_unit(64, 192, 3),
        _i3d_pool((1, 3, 3), (1, 2, 2)),
        Inception(192, 64, 96, 128, 16, 32, 32),
        Inception(256, 128, 128, 192, 32, 96, 64),
        _i3d_pool(3, 2),
        Inception(480, 192, 96, 208, 16, 48, 64),
        Inception(512, 160, 112, 224, 24, 64, 64),
        Inception(512, 128, 128, 256, 24, 64, 64),
        Inception(512, 112, 144, 288, 32, 64, 64),
        Inception(528, 256, 160, 320, 32, 128, 128),
        _i3d_pool(2, 2),
        Inception(832, 256, 160, 320, 32, 128, 128),
        Inception(832, 384, 192, 384, 48, 128, 128),
        _pooled_head(1024),
    )


def c3d() -> nn.Module:
    layers: list[nn.Module] = []
    cin = 3
    for stage, widths in enumerate([[64], [128], [256, 256], [512, 512], [512, 512]]):
        for cout in widths:
            layers += [nn.Conv3d(cin, cout, 3, padding=1), nn.ReLU()]
            cin = cout
        layers.append(
            nn.MaxPool3d((1, 2, 2) if stage == 0 else 2, padding=(0, 1, 1) if stage == 4 else 0)
        )
    return nn.Sequential(
        *layers,
        nn.Flatten(),
        nn.Linear(8192, 4096),
        nn.ReLU(),
        nn.Linear(4096, 4096),
        nn.ReLU(),
        nn.Linear(4096, 487),
    )


class Residual(nn.Module):
    def __init__(
        self, body: nn.Module, shortcut: nn.Module | None = None, *, relu: bool = True
    ) -> None:
        super().__init__()
        self.body, self.shortcut, self.relu = body, shortcut or nn.Identity(), relu

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x) + self.shortcut(x)
        return F.relu(y) if self.relu else y


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow = max(8, round(channels / 128) * 8)
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool3d(1),
            nn.Conv3d(channels, narrow, 1),
            nn.ReLU(),
            nn.Conv3d(narrow, channels, 1),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x)


def x3d_m() -> nn.Module:
    layers: list[nn.Module] = [
        nn.Conv3d(3, 24, (1, 3, 3), (1, 2, 2), (0, 1, 1), bias=False),
        conv_bn(24, 24, (5, 1, 1), groups=24),
        nn.ReLU(),
    ]
    cin = 24
    for cout, depth in [(24, 3), (48, 5), (96, 11), (192, 7)]:
        inner = cout * 9 // 4
        for block in range(depth):
            stride = (1, 2, 2) if block == 0 else (1, 1, 1)
            body = nn.Sequential(
                conv_bn(cin, inner, 1),
                nn.ReLU(),
                conv_bn(inner, inner, 3, stride, groups=inner),
                SqueezeExcite(inner) if block % 2 == 0 else nn.Identity(),
                nn.SiLU(),
                conv_bn(inner, cout, 1),
            )
            layers.append(Residual(body, conv_bn(cin, cout, 1, stride) if block == 0 else None))
            cin = cout
    return nn.Sequential(
        *layers,
        conv_bn(192, 432, 1),
        nn.ReLU(),
        nn.AdaptiveAvgPool3d(1),
        nn.Conv3d(432, 2048, 1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(2048, 400),
    )


def _bottlenecks(cin: int, inner: int, depth: int, frames: int, stride: int) -> nn.Sequential:
    blocks = []
    for block in range(depth):
        step = (1, stride, stride) if block == 0 else (1, 1, 1)
        body = nn.Sequential(
            conv_bn(cin, inner, (frames, 1, 1)),
            nn.ReLU(),
            conv_bn(inner, inner, (1, 3, 3), step),
            nn.ReLU(),
            conv_bn(inner, 4 * inner, 1),
        )
        blocks.append(Residual(body, conv_bn(cin, 4 * inner, 1, step) if block == 0 else None))
        cin = 4 * inner
    return nn.Sequential(*blocks)


class SlowFast(nn.Module):
    """SlowFast 8x8 on a ResNet-50."""

    def __init__(self) -> None:
        super().__init__()

        def stem(cout: int, frames: int) -> nn.Module:
            return nn.Sequential(
                conv_bn(3, cout, (frames, 7, 7), (1, 2, 2)),
                nn.ReLU(),
                nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1)),
            )

        self.slow, self.fast = nn.ModuleList([stem(64, 1)]), nn.ModuleList([stem(8, 5)])
        self.lateral = nn.ModuleList()
        slow, fast = 64, 8
        for stage, depth in enumerate([3, 4, 6, 3]):
            inner, stride = 64 << stage, 2 if stage else 1
            self.lateral.append(
                nn.Sequential(conv_bn(fast, 2 * fast, (7, 1, 1), (4, 1, 1)), nn.ReLU())
            )
            self.slow.append(
                _bottlenecks(slow + 2 * fast, inner, depth, 3 if stage >= 2 else 1, stride)
            )
            self.fast.append(_bottlenecks(fast, inner // 8, depth, 3, stride))
            slow, fast = 4 * inner, inner // 2
        self.head = nn.Linear(slow + fast, 400)

    def features(self, slow: Tensor, fast: Tensor) -> tuple[Tensor, Tensor]:
        for stage, (slow_stage, fast_stage) in enumerate(zip(self.slow, self.fast, strict=True)):
            slow, fast = slow_stage(slow), fast_stage(fast)
            if stage < len(self.lateral):
                slow = torch.cat([slow, self.lateral[stage](fast)], 1)
        return slow, fast

    def forward(self, slow: Tensor, fast: Tensor) -> Tensor:
        return self.head(torch.cat([each.mean((2, 3, 4)) for each in self.features(slow, fast)], 1))


def _through_u(
    x: Tensor,
    downs: nn.ModuleList,
    grows: nn.ModuleList,
    ups: nn.ModuleList,
    join: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    skips = []
    for down in downs:
        x = down(x)
        skips.append(x)
    for grow, up, skip in zip(grows, ups, reversed(skips[:-1]), strict=True):
        x = up(join(grow(x), skip))
    return x


class UNet3d(nn.Module):
    """nnU-Net's full-resolution network, as in MLPerf's 3D-UNet."""

    def __init__(self, widths: Sequence[int] = (32, 64, 128, 256, 320, 320)) -> None:
        super().__init__()

        def pair(cin: int, cout: int, stride: int) -> nn.Module:
            return nn.Sequential(
                nn.Conv3d(cin, cout, 3, stride, 1),
                nn.InstanceNorm3d(cout, affine=True),
                nn.LeakyReLU(),
                nn.Conv3d(cout, cout, 3, 1, 1),
                nn.InstanceNorm3d(cout, affine=True),
                nn.LeakyReLU(),
            )

        steps = list(pairwise(widths))
        self.down = nn.ModuleList([pair(1, widths[0], 1), *(pair(a, b, 2) for a, b in steps)])
        self.grow = nn.ModuleList(nn.ConvTranspose3d(b, a, 2, 2) for a, b in reversed(steps))
        self.up = nn.ModuleList(pair(2 * a, a, 1) for a, _ in reversed(steps))
        self.head = nn.Conv3d(widths[0], 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(
            _through_u(x, self.down, self.grow, self.up, lambda a, b: torch.cat([a, b], 1))
        )


class SegResNet(nn.Module):
    """Pre-activation residual blocks with group norm and trilinear upsampling, at BraTS size."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()

        def norm_conv(cin: int, cout: int, kernel: int) -> nn.Module:
            return nn.Sequential(
                nn.GroupNorm(8, cin),
                nn.ReLU(),
                nn.Conv3d(cin, cout, kernel, padding=kernel // 2, bias=False),
            )

        def block(c: int) -> nn.Module:
            return Residual(nn.Sequential(norm_conv(c, c, 3), norm_conv(c, c, 3)), relu=False)

        self.down = nn.ModuleList(
            nn.Sequential(
                nn.Conv3d(
                    width << level - 1 if level else 4, width << level, 3, 2 if level else 1, 1
                ),
                *(block(width << level) for _ in range(depth)),
            )
            for level, depth in enumerate([1, 2, 2, 4])
        )
        self.grow = nn.ModuleList(
            nn.Sequential(
                nn.Conv3d(width << level + 1, width << level, 1),
                nn.Upsample(scale_factor=2, mode="trilinear"),
            )
            for level in (2, 1, 0)
        )
        self.up = nn.ModuleList(block(width << level) for level in (2, 1, 0))
        self.head = norm_conv(width, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(_through_u(x, self.down, self.grow, self.up, torch.add))


class MedNeXt(nn.Module):
    """ConvNeXt blocks in a U: a depthwise filter, a norm per channel, and a wide GELU layer."""

    def __init__(self, width: int = 32, levels: int = 4) -> None:
        super().__init__()

        def body(spatial: nn.Module, cin: int, cout: int) -> nn.Module:
            return nn.Sequential(
                spatial,
                nn.GroupNorm(cin, cin),
                nn.Conv3d(cin, 2 * cin, 1),
                nn.GELU(),
                nn.Conv3d(2 * cin, cout, 1),
            )

        def stage(c: int) -> nn.Module:
            return nn.Sequential(
                *(
                    Residual(body(nn.Conv3d(c, c, 3, 1, 1, groups=c), c, c), relu=False)
                    for _ in range(2)
                )
            )

        def shrink(c: int) -> nn.Module:
            return Residual(
                body(nn.Conv3d(c, c, 3, 2, 1, groups=c), c, 2 * c),
                nn.Conv3d(c, 2 * c, 1, 2),
                relu=False,
            )

        widths = [width << level for level in range(levels)]
        self.down = nn.ModuleList(
            [
                nn.Sequential(nn.Conv3d(1, width, 1), stage(width)),
                *(nn.Sequential(shrink(c), stage(2 * c)) for c in widths),
            ]
        )
        self.grow = nn.ModuleList(nn.ConvTranspose3d(2 * c, c, 2, 2) for c in reversed(widths))
        self.up = nn.ModuleList(stage(c) for c in reversed(widths))
        self.head = nn.Conv3d(width, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(_through_u(x, self.down, self.grow, self.up, torch.add))
