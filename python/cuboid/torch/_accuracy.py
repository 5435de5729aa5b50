"""An engine's results against PyTorch's."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

# Of an output's largest magnitude. Rounding stays well below; a wrong operator goes well above.
_TOLERANCES = {"fp32": 1e-3, "tf32": 2e-2, "fp16": 3e-2, "bf16": 1.5e-1}


@dataclass(frozen=True, order=True)
class Difference:
    excess: float = 0  # as a multiple of the tolerance
    words: str = ""

    @property
    def matters(self) -> bool:
        return self.excess > 1


@contextlib.contextmanager
def as_reference(device: torch.device) -> Iterator[None]:
    """No TF32, which PyTorch's convolutions use by default, and no trace in the random state."""
    backends = torch.backends
    settings: list[tuple[object, str, object]]
    if hasattr(backends.cudnn, "conv"):
        owners = (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul)
        settings = [(owner, "fp32_precision", "ieee") for owner in owners]
    else:
        settings = [(backends.cudnn, "allow_tf32", False)]
    with contextlib.ExitStack() as stack:
        on_gpu = device.type == "cuda"
        for owner, name, value in settings if on_gpu else []:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        stack.enter_context(torch.random.fork_rng([device] if on_gpu else []))
        stack.enter_context(torch.no_grad())
        yield


def are_identical(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool(((first == second) | (first.isnan() & second.isnan())).all())


def _difference(name: str, got: torch.Tensor, wanted: torch.Tensor, limit: float) -> Difference:
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        forms = [f"{tensor.dtype}{list(tensor.shape)}" for tensor in (got, wanted)]
        return Difference(math.inf, f'"{name}" is {forms[0]}, not {forms[1]}')
    if wanted.numel() == 0:
        return Difference()
    got = got.to(wanted.device)
    if not wanted.is_floating_point():  # labels flip where scores nearly tie
        share = float((got != wanted).sum()) / wanted.numel()
        return Difference(share / limit, f'{share:.2%} of the values of "{name}" differ')
    got, wanted = got.float(), wanted.float()
    agree = (got == wanted) | (got.isnan() & wanted.isnan())
    gap = float((got - wanted).abs_().nan_to_num_(math.inf, math.inf).masked_fill_(agree, 0).max())
    scale = float(wanted.nan_to_num(0, 0, 0).abs_().max())
    words = f'"{name}" is off by up to {gap:.3g}, where its values reach {scale:.3g}'
    return Difference(gap / (limit * (scale or 1)), words)


def compare(
    names: Sequence[str],
    got: Sequence[torch.Tensor],
    wanted: Sequence[torch.Tensor],
    precision: str,
    computed_in: Sequence[torch.Tensor] = (),
) -> Difference:
    """The worst output. PyTorch's own rounding counts too, if `computed_in` has 16-bit floats."""
    types = {tensor.dtype for tensor in (*wanted, *computed_in)}
    limit = max(
        _TOLERANCES[precision],
        _TOLERANCES["fp16"] * (torch.float16 in types),
        _TOLERANCES["bf16"] * (torch.bfloat16 in types),
    )
    triples = zip(names, got, wanted, strict=True)
    return max((_difference(*triple, limit) for triple in triples), default=Difference())
