"""cuboid.torch.compile_vae: the decoder of a diffusers autoencoder as engines.

The autoencoder's own code still cuts the latents into chunks, and hands each chunk the caches of
the one before. So the result is its own, whatever the model. Each kind of call, such as the first
with its empty caches, becomes an engine when it is first met.
"""

import collections
import contextlib
import copy
import gc
import json
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

from .._errors import InvalidError
from .._options import LOG, Precision
from ._compile import compile, compile_checked_on, evaluating
from ._convert import check_options
from ._corner import can_check, corner_of
from ._decoder_past import PAST, Turn, WithPast, refill, watch
from ._memory import SHORTAGES
from ._module import CompiledModule
from ._packing import packed, unpacked, viewed
from ._snapshot import Snapshot
from ._trees import Flattener, leaves_in, mapped, tensors_in

Autoencoder = TypeVar("Autoencoder", bound=nn.Module)
Change = Callable[[torch.Tensor], torch.Tensor]

_MOST_ENGINES = 8  # a size of picture takes three to five
_HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def _is_cache(argument: object) -> bool:
    return isinstance(argument, list | dict)


def _in_caches(change: Change, rest: dict[Any, Any]) -> dict[Any, Any]:
    return {key: mapped(change, each) if _is_cache(each) else each for key, each in rest.items()}


def _in_result(change: Change, result: Any) -> Any:
    """A decoder may return its caches beside its picture."""
    if type(result) is not tuple:
        return result
    return tuple(_in_caches(change, dict(enumerate(result))).values())


class _Chunk(nn.Module):
    """Returns what the decoder gives, and the caches that it has written to, by their names.

    Caches pass between engines as their convolutions want them.
    """

    def __init__(self, decoder: nn.Module, stored: torch.dtype | None) -> None:
        super().__init__()
        self.decoder, self._stored = decoder, stored
        self.training = False

    def forward(self, latents: torch.Tensor, rest: dict[Any, Any]) -> tuple[Any, dict[Any, Any]]:
        def read(tensor: torch.Tensor) -> torch.Tensor:
            return unpacked(tensor.to(latents.dtype) if tensor.dtype == self._stored else tensor)

        def written(tensor: torch.Tensor) -> torch.Tensor:
            is_wide = self._stored is not None and tensor.dtype == torch.float32
            return packed(tensor.to(self._stored) if is_wide else tensor)

        given = _in_caches(read, rest)
        before = {key: leaves_in(each) for key, each in given.items()}
        args = [each for key, each in given.items() if isinstance(key, int)]
        kwargs = {key: each for key, each in given.items() if isinstance(key, str)}
        result = _in_result(written, self.decoder(latents, *args, **kwargs))
        changed = {
            key: mapped(written, each)
            for key, each in given.items()
            if list(map(id, leaves_in(each))) != list(map(id, before[key]))
        }
        return result, changed


def _outside_inference(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone() if tensor.is_inference() else tensor


class _InOwnType(nn.Module):
    """A decoder between casts, for latents of another type than its weights."""

    def __init__(self, decoder: nn.Module, own: torch.dtype) -> None:
        super().__init__()
        self.decoder, self._own = decoder, own

    def forward(self, latents: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
        result = self.decoder(latents.to(self._own), *args, **kwargs)
        return result.to(latents.dtype) if torch.is_tensor(result) else result


def _taking(
    decoder: nn.Module, turn: Turn, latents: torch.Tensor, rest: dict[Any, Any]
) -> nn.Module:
    """Under autocast the latents' type is not the weights', and a decoder may name either."""
    own = next(decoder.parameters(), latents).dtype
    if own == latents.dtype:
        return WithPast(decoder, turn)
    between_casts = _InOwnType(WithPast(decoder, turn), own)
    if turn.has_past:  # whose places are not a copy's
        return between_casts
    narrow = copy.deepcopy(decoder).to(latents.dtype)
    trial = Turn(watch(narrow))
    try:
        with torch.no_grad():
            _Chunk(WithPast(narrow, trial), None)(latents.clone(), rest)
    except SHORTAGES:
        pass
    except RuntimeError:
        return between_casts
    return between_casts if trial.has_past else WithPast(narrow, turn)


def _recurs(chunk: _Chunk, latents: torch.Tensor, rest: dict[Any, Any]) -> bool:
    """Whether a chunk leaves caches like those that it got. Any other runs once in a decode."""
    with torch.no_grad():
        result, changed = chunk(latents.clone(), rest)
    caches = [each for each in result if _is_cache(each)] if type(result) is tuple else []
    left = [each.shape for each in tensors_in((caches, changed))]
    return not left or left == [each.shape for each in tensors_in(rest)]


class _Kind(NamedTuple):
    module: CompiledModule
    turn: Turn


class _Decoding:
    """Takes the place of the decoder's forward()."""

    def __init__(self, decoder: nn.Module, options: dict[str, Any]) -> None:
        self._decoder, self._options = decoder, options
        earlier = vars(decoder).get("forward")
        self._own_forward: Any = earlier._own_forward if isinstance(earlier, _Decoding) else earlier
        self._first: Snapshot | None = None
        self._engines: collections.OrderedDict[object, _Kind] = collections.OrderedDict()

    def __call__(self, latents: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
        self._first = self._first or watch(self._decoder)
        turn = Turn(self._first)
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs, PAST: turn.tensors()}
        rest = _in_caches(packed, given)
        kind = self._kind_of(turn, latents, rest)
        result, changed = kind.module(latents, rest)
        for key, content in changed.items():
            refill(given[key], mapped(viewed, content))
        kind.turn.leave(given[PAST])
        return _in_result(viewed, result)

    def _kind_of(self, turn: Turn, latents: torch.Tensor, rest: dict[Any, Any]) -> _Kind:
        flattener = Flattener({})
        outline = flattener.add((latents, rest), "the decoder's argument")
        forms = [(each.shape, str(each.dtype), str(each.device)) for each in flattener.tensors]
        key = json.dumps([outline, forms]), turn.kind
        # Each kind of chunk works in gigabytes, and only one runs at a time.
        for other, kind in self._engines.items():
            if other != key:
                kind.module._free_working_memory()
        if key not in self._engines:
            if len(self._engines) == _MOST_ENGINES:
                self._engines.popitem(last=False)
            with (
                torch.inference_mode(False),
                torch.autocast(latents.device.type, enabled=False),
                self._standing_aside(),
                evaluating(self._decoder),
            ):
                self._engines[key] = _Kind(self._compile(turn, latents, rest), turn)
            gc.collect()  # the checks' results are gigabytes, and lie in cycles
        self._engines.move_to_end(key)
        return self._engines[key]

    @contextlib.contextmanager
    def _standing_aside(self) -> Iterator[None]:
        attributes = vars(self._decoder)
        attributes["forward"] = self._own_forward or types.MethodType(
            type(self._decoder).forward, self._decoder
        )
        try:
            yield
        finally:
            attributes["forward"] = self

    def _compile(self, turn: Turn, latents: torch.Tensor, rest: dict[Any, Any]) -> CompiledModule:
        LOG.info("compiling the decoder for a chunk of %s", list(latents.shape))
        example = mapped(_outside_inference, (latents, rest))
        decoder = _taking(self._decoder, turn, *example)
        is_wide = latents.dtype == torch.float32 and not latents.is_cpu
        chunk = _Chunk(decoder, _HALVES.get(self._options["precision"]) if is_wide else None)
        corner = None if can_check(chunk, example) else corner_of(example)
        options = {"tune": latents.is_cpu or _recurs(chunk, *(corner or example)), **self._options}
        if corner is None:
            return compile(chunk, example, **options)
        LOG.info("PyTorch lacks the memory for this chunk, so a corner of it is checked")
        return compile_checked_on(chunk, corner, example, options)


def compile_vae(
    vae: Autoencoder, *, precision: Precision | None = None, **options: Any
) -> Autoencoder:
    """Returns the autoencoder with a `decode()` that runs in engines, for any number of frames.

    It shares its weights with `vae`, which is left as it was. It does not tile. The first decode at
    each size of picture compiles, on the device of the latents. The options are those of `compile`.
    """
    decoder = getattr(vae, "decoder", None)
    if not isinstance(decoder, nn.Module) or not callable(getattr(vae, "decode", None)):
        raise InvalidError(
            f"a {type(vae).__name__} is no autoencoder of diffusers, since it lacks a decoder or "
            "decode(); pass pipe.vae, or use cuboid.torch.compile"
        )
    if taken := sorted(options.keys() & {"device", "dynamic", "input_names", "output_names"}):
        raise InvalidError(f"{taken} follow from the latents, and are no options of compile_vae")
    options["precision"] = precision
    check_options(options)
    fast, fast_decoder = copy.copy(vae), copy.copy(decoder)
    vars(fast_decoder)["forward"] = _Decoding(fast_decoder, options)
    fast._modules = {**vae._modules, "decoder": fast_decoder}
    if getattr(fast, "use_tiling", False):
        vars(fast)["use_tiling"] = False
    return fast
