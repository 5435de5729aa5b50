"""An engine's results against PyTorch's."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

# Of an output's largest magnitude. Rounding stays well below; a wrong operator goes well above.
_TOLERANCES = {"fp32": 1e-3, "tf32": 2e-2, "fp16": 3e-2, "bf16": 1.5e-1, "int8": 3e-1}
_GROSS = 10  # times what rounding, or a nudge, can do
_FEW = 0.01  # of an output's values: so many may flip at a threshold or a tie
_NUDGE = 1e-4  # of an input's largest magnitude: more than FP32's rounding adds up to


@dataclass(frozen=True, order=True)
class Difference:
    excess: float = 0  # as a multiple of the tolerance
    words: str = ""

    @property
    def matters(self) -> bool:
        return self.excess > 1


def allows_tf32() -> bool:
    """PyTorch's own setting for convolutions. Its older spelling fails once the newer is used."""
    cudnn = torch.backends.cudnn
    if hasattr(cudnn, "conv"):
        return bool(cudnn.conv.fp32_precision == "tf32")
    return bool(cudnn.allow_tf32)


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


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _gaps(got: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    got = got.to(wanted.device)
    if not wanted.is_floating_point():
        return (got != wanted).float()
    got, wanted = got.float(), wanted.float()
    agree = (got == wanted) | (got.isnan() & wanted.isnan())
    return (got - wanted).abs_().nan_to_num_(math.inf, math.inf).masked_fill_(agree, 0)


def _magnitude(tensor: torch.Tensor) -> float:
    return float(tensor.float().nan_to_num(0, 0, 0).abs_().max()) if tensor.numel() else 0


def _tolerance(precision: str, tensors: Iterable[torch.Tensor]) -> float:
    types = {tensor.dtype for tensor in tensors}
    return max(
        _TOLERANCES[precision],
        _TOLERANCES["fp16"] * (torch.float16 in types),
        _TOLERANCES["bf16"] * (torch.bfloat16 in types),
    )


def _difference(name: str, got: torch.Tensor, wanted: torch.Tensor, limit: float) -> Difference:
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        forms = [f"{tensor.dtype}{list(tensor.shape)}" for tensor in (got, wanted)]
        return Difference(math.inf, f'"{name}" is {forms[0]}, not {forms[1]}')
    if wanted.numel() == 0:
        return Difference()
    got, wanted = _real(got.to(wanted.device)), _real(wanted)
    if not wanted.is_floating_point():  # labels flip where scores nearly tie
        share = float((got != wanted).sum()) / wanted.numel()
        return Difference(share / limit, f'{share:.2%} of the values of "{name}" differ')
    gap, scale = float(_gaps(got, wanted).max()), _magnitude(wanted)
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
    limit = _tolerance(precision, (*wanted, *computed_in))
    triples = zip(names, got, wanted, strict=True)
    return max((_difference(*triple, limit) for triple in triples), default=Difference())


def made_up(tensor: torch.Tensor, seed: int) -> torch.Tensor:
    """Other floats in its range, since an example of zeros or ones hides most faults."""
    if not (tensor.is_floating_point() and tensor.numel() and tensor.isfinite().all()):
        return tensor
    least, most = float(tensor.min()), float(tensor.max())
    generator = torch.Generator(tensor.device).manual_seed(seed)
    noise = torch.rand(tensor.shape, generator=generator, device=tensor.device)
    return noise.mul_(most - least or 1).add_(least).to(tensor)


def nudged(inputs: Sequence[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    """The inputs with a little noise, in opposite pairs, so that a tie falls both ways."""

    def nudge(tensor: torch.Tensor, seed: int, sign: int) -> torch.Tensor:
        if not tensor.is_floating_point():
            return tensor
        noise = torch.randn(
            tensor.shape, generator=torch.Generator().manual_seed(seed), device="cpu"
        )
        size = max(_NUDGE, torch.finfo(tensor.dtype).eps) * (_magnitude(tensor) or 1)
        return tensor + (noise * (sign * size)).to(tensor)

    for first_seed, sign in itertools.product((0, len(inputs)), (1, -1)):
        yield [nudge(each, seed, sign) for seed, each in enumerate(inputs, first_seed)]


def is_gross(
    got: Sequence[torch.Tensor],
    wanted: Sequence[torch.Tensor],
    neighbours: Iterable[Sequence[torch.Tensor]],
    computed_in: Sequence[torch.Tensor],
) -> bool:
    """Whether an FP32 engine's outputs are further off than rounding and ties can explain.

    `neighbours` are the module's outputs for `nudged` inputs. A value that moves in them is
    unstable or random, and proves nothing.
    """
    if [(x.shape, x.dtype) for x in got] != [(x.shape, x.dtype) for x in wanted]:
        return True
    limit = _tolerance("fp32", (*wanted, *computed_in))
    if limit > _TOLERANCES["fp32"]:  # the module rounds to 16 bits, and the engine does not
        limit *= _GROSS
    gaps = {i: _gaps(got[i], each) for i, each in enumerate(wanted)}
    far = {
        i: gap > (limit * (_magnitude(wanted[i]) or 1) if wanted[i].is_floating_point() else 0)
        for i, gap in gaps.items()
    }
    for outputs in neighbours:
        if [each.shape for each in outputs] != [each.shape for each in wanted]:
            return False
        for index, gap in gaps.items():
            far[index] &= gap > _GROSS * _gaps(outputs[index], wanted[index])
    return any(int(each.sum()) > _FEW * each.numel() for each in far.values())
