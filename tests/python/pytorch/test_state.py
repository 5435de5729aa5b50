"""Modules that keep something between calls."""

import collections
import copy
import functools
import random
import sys
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cuboid

KEPT = {"past": 0}


class Slotted:
    __slots__ = ("past",)


class Holder(nn.Module):
    shared = 0

    def __init__(self, function):
        super().__init__()
        self.function, self.past, self.count = function, None, 0
        self.register_buffer("buffer", torch.zeros(2, 3))
        self.weight = nn.Parameter(torch.ones(3))
        self.nested = {"caches": [[torch.zeros(2, 3)]]}
        self.queue = collections.deque([torch.zeros(2, 3)] * 4)
        self.plain, self.slotted = types.SimpleNamespace(past=0), Slotted()
        self.slotted.past, self.history, self.array = 0, [], np.zeros(1)

    def forward(self, x):
        return self.function(self, x)

    def held(self):
        """As text, which shows values, and with the addresses of what must stay in place."""
        tensors = self.buffer, self.weight, self.nested["caches"][0][0], *self.queue
        others = self.slotted.past, Holder.shared, KEPT, self.function.__defaults__
        cells = [cell.cell_contents for cell in self.function.__closure__ or ()]
        return repr((vars(self), others, cells, [(id(each), each.data_ptr()) for each in tensors]))


def attribute(m, x):
    y, m.past = x if m.past is None else x + m.past, x
    return y


def new_attribute(m, x):
    y, m.extra = x + getattr(m, "extra", 0), x
    return y


def nested(m, x):
    y, m.nested["caches"][0][0] = x + m.nested["caches"][0][0], x
    return y


def plain_object(m, x):
    y, m.plain.past = x + m.plain.past, x
    return y


def slot(m, x):
    y, m.slotted.past = x + m.slotted.past, x
    return y


def class_attribute(m, x):
    y, Holder.shared = x + Holder.shared, x
    return y


def global_dict(m, x):
    y, KEPT["past"] = x + KEPT["past"], x
    return y


def default(m, x, cache=[0]):  # noqa: B006
    y, cache[0] = x + cache[0], x
    return y


def closure(past=0):
    def function(m, x):
        nonlocal past
        y, past = x + past, x
        return y

    return function


def swapped_data(m, x):
    y, m.buffer.data = x + m.buffer, x
    return y


def counter(m, x):
    m.count += 1
    return x * 2 if m.count > 100 else x


def first_call(m, x):
    y, m.count = x if m.count else x * 2, 1
    return y


def number(m, x):
    y, m.count = x + m.count, x.sum().item()
    return y


def delay(m, x):
    m.queue.append(x)
    return m.queue.popleft()


def window(m, x):
    m.history.append(x)
    return x + m.history[-8] if len(m.history) > 8 else x


def array(m, x):
    m.array += 1
    return x * 2 if m.array[0] > 100 else x


def counts_calls(m, x):
    y = x * 2 if m.count < 2 else x
    m.count += 1
    return y


def ring(m, x):
    y, m.queue[m.count], m.count = x + m.queue[m.count], x, (m.count + 1) % 3
    return y


def fills_up(m, x):
    m.history = [*m.history, x][-2:]
    return {"frames": torch.stack(m.history), "is_full": len(m.history) == 2}


def fills_in_place(m, x):
    m.history.append(x)
    del m.history[:-3]
    return sum(m.history) / len(m.history)


def made_on_first_call(m, x):
    if m.past is None:
        m.past = types.SimpleNamespace(sums={"all": x * 0})
    m.past.sums["all"] += x
    return m.past.sums["all"] * 1


def shared_view(m, x):
    if m.past is None:
        m.past = m.buffer[0]
    m.buffer.add_(x)
    return x + m.past


FOR_THE_EXPORTER = [
    lambda m, x: m.buffer[0].copy_(x[0]) + m.buffer.roll(1, 0).clone(),
    lambda m, x: setattr(m, "buffer", m.buffer / 2 + x) or m.buffer,
]
KEEPERS = [
    *FOR_THE_EXPORTER,
    attribute,
    new_attribute,
    nested,
    plain_object,
    slot,
    class_attribute,
    global_dict,
    default,
    closure(),
    lambda m, x: m.buffer.add_(x) * 1,
    first_call,
    counts_calls,
    delay,
    ring,
    fills_up,
    fills_in_place,
    made_on_first_call,
]


@pytest.mark.parametrize("function", KEEPERS)
def test_a_past_is_kept_and_the_module_is_left_as_it_was(function, monkeypatch):
    if function not in FOR_THE_EXPORTER:  # the tracer is much the faster
        monkeypatch.setitem(sys.modules, "onnxscript", None)
    module = Holder(function)
    before = module.held()
    fast = cuboid.torch.compile(module, torch.zeros(2, 3))
    assert module.held() == before
    calls = torch.randn(7, 2, 3)
    got = [fast(x) for x in calls]
    with torch.no_grad():
        assert_close(got, [copy.deepcopy(module(x.clone())) for x in calls])
    fast.reset()
    assert_close([fast(x) for x in calls], got)


UNKEPT = [
    ("more than rounding", swapped_data),
    ("into a Python value", lambda m, x: x + float(m.buffer.numpy().__iadd__(1)[0, 0])),
    ("module.count", counter),
    ("module.count", lambda m, x: setattr(m, "count", m.count + 1) or x * m.count),
    ("module.count", number),
    ("module.history", window),
    ("module.array", array),
    ("module.buffer", shared_view),
    ("outside the module", lambda m, x: x * random.random()),
]


@pytest.mark.parametrize(("place", "function"), UNKEPT)
def test_another_memory_is_refused_on_zeros_and_left_as_it_was(place, function):
    module = Holder(function)
    before = module.held()
    with pytest.raises(cuboid.UnsupportedError, match='backend="cuboid"') as raised:
        cuboid.torch.compile(module, torch.zeros(2, 3))
    assert place in str(raised.value)
    assert module.held() == before


def test_a_module_that_has_run_before_goes_on_from_there():
    module, x = Holder(attribute), torch.ones(2, 3)
    module(x)
    fast = cuboid.torch.torch2trt(module, [x])
    assert module.past is x
    assert_close(fast(2 * x), 3 * x)


class Causal(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.cache = nn.Conv3d(2, 2, (3, 1, 1)), {}

    def forward(self, x):
        window = torch.cat([self.cache.get("past", x[:, :, :1].repeat(1, 1, 2, 1, 1)), x], 2)
        self.cache["past"] = window[:, :, -2:]
        return self.conv(window)


def test_a_past_has_open_axes_and_is_saved_as_it_began(tmp_path):
    module = Causal().requires_grad_(False)
    fast = cuboid.torch.compile(module, torch.zeros(2, 2, 2, 3, 4), dynamic=[0, 2])
    chunks = torch.randn(3, 2, 9, 3, 4).split([2, 4, 3], 2)
    wanted = [module(x) for x in chunks]
    assert_close([fast(x) for x in chunks], wanted)
    with pytest.raises(cuboid.InvalidError, match=r"reset\(\)"):
        fast(chunks[0][:2])
    torch.save(fast.state_dict(), tmp_path / "saved.pt")
    loaded = cuboid.torch.CompiledModule()
    loaded.load_state_dict(torch.load(tmp_path / "saved.pt", weights_only=True))
    assert_close([loaded(x) for x in chunks], wanted)
    assert_close(copy.deepcopy(loaded.cpu())(chunks[0]), module(chunks[0]))


def test_a_memory_of_an_open_size_is_refused():
    def scale(m, x):
        y, m.count = x * m.count, len(x)
        return y

    module, x = Holder(scale), torch.zeros(4, 3)
    module(x)
    with pytest.raises(cuboid.UnsupportedError, match="can keep only"):
        cuboid.torch.compile(module, x, dynamic=[0])


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.count = 0

    def forward(self, x):
        self.count += 1
        return x * 2 if self.count > 100 else x


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
def test_a_scripted_memory_is_refused():
    module = torch.jit.script(Scripted())
    with pytest.raises(cuboid.UnsupportedError, match="count"):
        cuboid.torch.compile(module, torch.zeros(2))
    assert module.count == 0


class Writer(nn.Module):
    def __init__(self, write):
        super().__init__()
        self.write = write

    def forward(self, x, cache):
        self.write(x, cache)
        return x * 2


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("x", lambda x, cache: x.relu_()),
        ("x", lambda x, cache: torch.add(x, x, out=x)),
        ("cache.frames.0", lambda x, cache: cache["frames"][0].data[1:].copy_(x[1:])),
        ("cache['frames'][0]", lambda x, cache: cache["frames"].__setitem__(0, x)),
        ("cache['frames'][1]", lambda x, cache: cache["frames"].append(None)),
        ("cache['index']", lambda x, cache: cache.update(index=1)),
    ],
)
def test_a_write_to_an_argument_is_refused(name, write):
    cache = {"frames": [frame := torch.zeros(2)], "index": 0}
    with pytest.raises(cuboid.UnsupportedError) as raised:
        cuboid.torch.compile(Writer(write), (torch.zeros(2), cache))
    assert f'writes to its argument "{name}"' in str(raised.value)
    assert cache == {"frames": [frame], "index": 0}
    assert frame._version == 0


def cached_table(m, x):
    if m.past is None or m.past.shape[0] != x.shape[0]:
        m.past = torch.arange(x.shape[0]).to(x)[:, None] + x.new_ones(1)
    return x + m.past


def table_by_shape(m, x):
    if not m.history or m.history[-1].shape[0] != x.shape[0]:
        m.history.append(torch.arange(x.shape[0])[:, None] * 0.5)
    return x + m.history[-1]


def filled_once(m, x):
    if not m.count:
        m.buffer.copy_(m.weight * 3)
        m.count = 1
    return x + m.buffer[0]


@functools.cache
def ramp():
    return torch.empty(3).copy_(torch.arange(3))


def never_read(m, x):
    m.past, m.plain.past = x * 2, x.shape[1]
    return x * m.plain.past


def scratch(m, x):
    m.buffer.copy_(x[:2])
    y = torch.empty_like(x)
    y[:] = x + m.buffer.sum(0)
    return y


@pytest.mark.parametrize("way", ["either", "tracer"])
@pytest.mark.parametrize(
    ("function", "rows"),
    [
        (cached_table, 5),
        (table_by_shape, 5),
        (filled_once, 5),
        (never_read, 2),
        (scratch, 2),
        (lambda m, x: x + ramp(), 2),
    ],
)
def test_what_is_no_memory_keeps_working(function, rows, way, monkeypatch):
    if way == "tracer":
        monkeypatch.setitem(sys.modules, "onnxscript", None)
    module = Holder(function)
    before = module.held()
    fast = cuboid.torch.compile(module, torch.zeros(2, 3), dynamic=[0] * (rows > 2))
    assert module.held() == before
    for x in torch.randn(2, rows, 3):
        assert_close(fast(x), module(x))
