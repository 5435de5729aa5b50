"""Recurrent layers and loops, at fixed and open lengths."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_text import build, parse, random, run, save

UNITS, FEATURES, BATCH = 4, 5, 3
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def activations_of(op, attributes, directions):
    alphas = list(attributes.get("activation_alpha", []))
    betas = list(attributes.get("activation_beta", []))

    def function(name):
        alpha = {"LeakyRelu": 0.01, "HardSigmoid": 0.2, "Elu": 1, "ThresholdedRelu": 1}.get(name)
        takes_beta = name in ("HardSigmoid", "Affine", "ScaledTanh")
        a = alphas.pop(0) if alphas and (alpha or takes_beta) else alpha
        b = betas.pop(0) if betas and takes_beta else 0.5
        return {
            "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
            "Tanh": np.tanh,
            "Relu": lambda x: np.maximum(x, 0),
            "Softsign": lambda x: x / (1 + abs(x)),
            "Softplus": lambda x: np.logaddexp(x, 0),
            "LeakyRelu": lambda x: np.where(x < 0, a * x, x),
            "ThresholdedRelu": lambda x: np.where(x > a, x, 0),
            "Elu": lambda x: np.where(x < 0, a * np.expm1(x), x),
            "HardSigmoid": lambda x: np.clip(a * x + b, 0, 1),
            "Affine": lambda x: a * x + b,
            "ScaledTanh": lambda x: a * np.tanh(b * x),
        }[name]

    functions = [function(name) for name in attributes.get("activations", USUAL[op] * directions)]
    return np.array(functions).reshape(directions, -1)


def step(op, attributes, functions, x, h, c, w, r, b, p):
    """The formulas of ONNX's operator pages. Its own evaluator ignores most attributes."""
    limit = attributes.get("clip", np.inf)
    xs = np.split(w @ x + b[: len(w)], GATES[op])
    hs = np.split(r @ h + b[len(w) :], GATES[op])

    def gate(i, function=0, extra=0):
        return functions[function](np.clip(xs[i] + hs[i] + extra, -limit, limit))

    if op == "RNN":
        return gate(0), c
    if op == "GRU":
        before = attributes.get("linear_before_reset")
        hs[2] = gate(1) * hs[2] if before else r[2 * UNITS :] @ (gate(1) * h) + b[-UNITS:]
        return (1 - gate(0)) * gate(2, 1) + gate(0) * h, c
    peep = np.split(p, 3)
    admit = gate(0, extra=peep[0] * c)
    keep = 1 - admit if attributes.get("input_forget") else gate(2, extra=peep[2] * c)
    c = keep * c + admit * gate(3, 1)
    return gate(1, extra=peep[1] * c) * functions[2](c), c


def expected_of(op, attributes, weights, feeds):
    """Time first, and one sequence at a time."""
    x, directions = feeds["x"], len(weights["w"])
    functions = activations_of(op, attributes, directions)
    given = {"b": np.zeros((2, 2 * GATES[op] * UNITS)), "p": np.zeros((2, 3 * UNITS))} | weights
    y = np.zeros((len(x), directions, BATCH, UNITS))
    last = np.zeros((2, directions, BATCH, UNITS))
    for d, n in np.ndindex(directions, BATCH):
        h, c = (feeds[s][d, n] if s in feeds else np.zeros(UNITS) for s in ("h", "c"))
        times = range(feeds["lengths"][n] if "lengths" in feeds else len(x))
        for t in times[::-1] if d == 1 or attributes.get("direction") == "reverse" else times:
            h, c = step(op, attributes, functions[d], x[t, n], h, c, *(given[k][d] for k in "wrbp"))
            y[t, d, n], last[:, d, n] = h, (h, c)
    return dict(zip(["y", "yh", "yc"][: 3 if op == "LSTM" else 2], [y, *last], strict=False))


def layer_of(op, attributes, has_all_inputs, steps):
    """The model, its weights, and a function from a length to its inputs, time first."""
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    width = GATES[op] * UNITS
    weights = {"w": random(directions, width, FEATURES), "r": random(directions, width, UNITS) / 3}
    inputs, states = ["x", "w", "r"], []
    if has_all_inputs:
        states = ["h", "c"] if op == "LSTM" else ["h"]
        weights["b"] = random(directions, 2 * width)
        weights |= {"p": random(directions, 3 * UNITS)} if op == "LSTM" else {}
        inputs += ["b", "lengths", *states, *(["p"] if op == "LSTM" else [])]
    order = -1 if attributes.get("layout") else 1
    ports = ["float[{},{},5] x".format(*(steps, "n")[::order])]
    ports += ["float[{},{},4] {}".format(*(directions, "n")[::order], state) for state in states]
    ports += ["int32[n] lengths"] * has_all_inputs
    outputs = ["y", "yh", "yc"][: 3 if op == "LSTM" else 2]
    model = parse(
        f"g ({','.join(ports)}) => (float[] {', float[] '.join(outputs)}) {{}}", **weights
    )
    model.graph.node.append(
        onnx.helper.make_node(op, inputs, outputs, "layer", hidden_size=UNITS, **attributes)
    )

    def feeds_for(length):
        feeds = {"x": random(length, BATCH, FEATURES)}
        feeds |= {s: random(2, directions, BATCH, UNITS)[i] for i, s in enumerate(states)}
        return feeds | ({"lengths": np.int32([length, 0, length // 2])} if has_all_inputs else {})

    return model, weights, feeds_for


BOTH = {"direction": "bidirectional"}
LAYERS = [
    ("RNN", {}, False),
    ("RNN", {**BOTH, "activations": ["Relu", "Softsign"], "clip": 0.9}, True),
    ("GRU", {"direction": "reverse"}, False),
    ("GRU", {**BOTH, "clip": 0.8}, True),
    ("GRU", {**BOTH, "linear_before_reset": 1, "layout": 1}, True),
    ("GRU", {"activations": ["HardSigmoid", "Elu"]}, True),
    ("LSTM", {}, False),
    ("LSTM", {**BOTH, "clip": 0.7}, True),
    ("LSTM", {"direction": "reverse", "layout": 1, "input_forget": 1}, True),
    (
        "LSTM",
        {
            **BOTH,
            "activations": [
                *("HardSigmoid", "Softplus", "ScaledTanh"),
                *("Affine", "ThresholdedRelu", "LeakyRelu"),
            ],
            "activation_alpha": [0.3, 0.9, 0.1, 0.25, 0.2],
            "activation_beta": [0.4, 0.7, 0.15],
        },
        True,
    ),
]


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        assert actual[name].shape == values.shape
        np.testing.assert_allclose(actual[name], values, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("steps", [3, "t"])
@pytest.mark.parametrize(("op", "attributes", "has_all_inputs"), LAYERS)
def test_layers_honour_their_attributes(cuboid, op, attributes, has_all_inputs, steps):
    model, weights, feeds_for = layer_of(op, attributes, has_all_inputs, steps)
    engine = build(cuboid, model)
    for length in (1, 6) if steps == "t" else (steps,):
        feeds = feeds_for(length)
        expected = expected_of(op, attributes, weights, feeds)
        if attributes.get("layout"):
            feeds = {k: v.swapaxes(0, 1).copy() if v.ndim > 1 else v for k, v in feeds.items()}
            expected = {k: np.moveaxis(v, -2, 0) for k, v in expected.items()}
        assert_close(run(cuboid, engine, **feeds), expected)


@pytest.mark.parametrize("length", [-1, 7])
def test_a_length_outside_the_sequence_fails_the_run(cuboid, length):
    model, _, feeds_for = layer_of("GRU", {}, True, "t")
    np.savez(cuboid.folder / "in.npz", **feeds_for(6) | {"lengths": np.int32([6, length, 1])})
    words = ("run", save(cuboid, model), "--device=cpu", "--inputs=in.npz", "-o", "out.npz")
    cuboid.refuses(*words, saying=["layer", "out of range"])


@pytest.mark.parametrize(
    ("attributes", "saying"),
    [
        ({"activations": ["Tanh"]}, "needs 2"),
        ({"activations": ["Tanh", "Gelu"]}, '"Gelu" is unknown'),
        ({"activations": ["Tanh", "ScaledTanh"]}, "needs an alpha"),
        ({"activation_alpha": [1.0]}, "more values"),
        ({"direction": "sideways"}, "sideways"),
        ({"clip": -1.0}, "must be positive"),
        ({"input_forget": 1}, '"input_forget"'),
    ],
)
def test_refuses_other_attributes(cuboid, attributes, saying):
    model, _, _ = layer_of("GRU", attributes, False, "t")
    (problem,) = cuboid.json("check", save(cuboid, model), status=1)["problems"]
    assert saying in problem["reason"]


NUMBERS = {"zero": np.array(0), "one": np.array(1), "yes": np.array(True), "w": random(3, 3)}
STEPS = "s = Shape(x) t = Gather(s, zero) start = Gather(x, zero) "
BODY = "body = b (int64 i, bool c, float[] h) => (bool d, float[] next, float[] item)"
RECURRENCE = "row = Gather(x, i) m = MatMul(h, w) a = Add(m, row) next = Tanh(a) item = Neg(next)"
COUNTED = STEPS + f"z, y = Loop(t, yes, start) <{BODY} {{ d = Identity(c) {RECURRENCE} }}>"
CONDITIONAL = (
    STEPS + f"z, y = Loop(, yes, start) <{BODY} {{ j = Add(i, one) d = Less(j, t) {RECURRENCE} }}>"
)
GROWING = (
    STEPS
    + f"""z, y = Loop(t, , x) <{BODY} {{
        d = Identity(c) next = Concat<axis=0>(h, x) item = ReduceSum(next) }}>"""
)


def loop_of(body, steps):
    return parse(f"g (float[{steps},2,3] x) => (float[] y, float[] z) {{ {body} }}", **NUMBERS)


@pytest.mark.parametrize(
    ("body", "steps"), [(COUNTED, "t"), (COUNTED, 6), (COUNTED, 1500), (CONDITIONAL, 6)]
)
def test_loops(cuboid, body, steps):
    x = random(6 if steps == "t" else steps, 2, 3) * 3
    states = [x[0]]
    for row in x:
        states.append(np.tanh(states[-1] @ NUMBERS["w"] + row))
    actual = run(cuboid, build(cuboid, loop_of(body, steps)), x=x)
    assert_close(actual, {"y": -np.stack(states[1:]), "z": states[-1]})


def test_a_state_may_grow_in_a_loop_of_fixed_length(cuboid):
    x = random(2, 2, 3)
    sums = np.reshape([2 * x.sum(), 3 * x.sum()], (2, 1, 1, 1))
    actual = run(cuboid, build(cuboid, loop_of(GROWING, 2)), x=x)
    assert_close(actual, {"y": sums, "z": np.concatenate([x] * 3)})


@pytest.mark.parametrize(
    ("body", "op", "saying"),
    [
        (CONDITIONAL, "Loop", "--shape"),
        (STEPS + f"z, y = Loop(, , start) <{BODY} {{ d = Not(c) {RECURRENCE} }}>", "Loop", "1024"),
        (COUNTED.replace("Tanh", "my.Warp"), "Warp", "custom operator"),
        (COUNTED.replace("Tanh(a)", "Concat<axis=0>(a, a)"), "Loop", "before and after a step"),
    ],
)
def test_refuses_other_loops(cuboid, body, op, saying):
    (problem,) = cuboid.json("check", save(cuboid, loop_of(body, "t")), status=1)["problems"]
    assert problem["op"] == op
    assert saying in problem["reason"] + problem["advice"]


@pytest.mark.parametrize("steps", [3, "t"])
def test_scan_honours_axes_and_directions(cuboid, steps):
    def scan_of(x, attributes):
        return f"""start = ReduceMax<keepdims=0>(x, first) z, stack = Scan(start, {x}) <
            num_scan_inputs = 2, {attributes}
            body = b (float[] h, float[] p, float[] q) => (float[] next, float[] item) {{
                m = Mul(h, p) a = Add(m, q) next = Tanh(a) item = Sub(next, p) }}>"""

    def model_of(body):
        graph = f"g (float[{steps},2,3] x) => (float[] y, float[] z) {{ {body} }}"
        return parse(graph, first=np.array([0]), back=np.array([-1]), end=np.array([-100]))

    attributes = """scan_input_axes = [0, -1], scan_input_directions = [0, 1],
                    scan_output_axes = [-2], scan_output_directions = [1],"""
    model = model_of(
        f"u = Transpose<perm=[1,2,0]>(x) {scan_of('x, u', attributes)} y = Identity(stack)"
    )
    plain = model_of(
        f"""u = Slice(x, back, end, first, back) {scan_of("x, u", "")}
            v = Slice(stack, back, end, first, back) y = Transpose<perm=[1,0,2]>(v)"""
    )
    x = random(5 if steps == "t" else steps, 2, 3)
    expected = dict(zip("yz", ReferenceEvaluator(plain).run(None, {"x": x}), strict=True))
    assert_close(run(cuboid, build(cuboid, model), x=x), expected)
