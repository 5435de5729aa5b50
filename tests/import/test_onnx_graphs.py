"""What ONNX's backend tests leave out: open shapes, problems, and files that bend the rules."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_text import build, parse, random, run, save

NUMBERS = {
    "zero": np.array([0]),
    "one": np.array([1]),
    "two": np.array([2]),
    "four": np.array([4]),
    "minus": np.array([-1]),
    "last": np.array([2**63 - 1]),
    "half": np.float32(0.5),
}


def model_of(body, shape="n,2,h,w", opset=18, **weights):
    return parse(f"g (float[{shape}] x) => (float[] y) {{ {body} }}", opset, **NUMBERS, **weights)


def problems(cuboid, model):
    return cuboid.json("check", save(cuboid, model), status=1)["problems"]


def input_shapes(cuboid, model):
    return [port["shape"] for port in cuboid.json("inspect", save(cuboid, model))["inputs"]]


SIZES = "s = Shape(x) nc = Slice(s, zero, two) hw = Slice(s, two, last) w = Gather(s, minus) "
OPEN_SHAPES = {
    "flatten_by_product": "p = ReduceProd(hw) t = Concat<axis=0>(minus, p) y = Reshape(x, t)",
    "size_through_floats": """f = Cast<to=1>(hw) m = Mul(f, half) c = Ceil(m) i = Cast<to=7>(c)
        t = Concat<axis=0>(nc, i) y = Resize<mode="linear">(x, , , t)""",
    "scales_from_sizes": """t = Add(s, s) a = Cast<to=1>(t) b = Cast<to=1>(s) k = Div(a, b)
        y = Resize(x, , k)""",
    "fractional_scale": """k = Constant<value_floats=[1.0, 1.0, 1.5, 0.75]>()
        y = Resize<mode="linear">(x, , k)""",
    "expand_as_torch_spells_it": """t = Concat<axis=0>(two, minus, minus, minus, w)
        e = Equal(t, minus) u = Where(e, one, t) y = Expand(x, u)""",
    "pad_to_a_multiple_and_crop": """r = Mod(w, four) d = Sub(four, r) p = Mod(d, four)
        t = Concat<axis=0>(zero, p) a = Pad(x, t, half, minus) b = Softmax(a)
        c = Slice(b, zero, w, minus) y = Add(c, x)""",
    "pad_that_may_crop": """p = Sub(four, w) t = Concat<axis=0>(one, p) q = Neg(one)
        b = Pad(x, t, half, minus) y = Slice(b, q, zero, minus, q)""",
    "roll": """a = Slice(x, minus, last, two) b = Slice(x, zero, minus, two)
        y = Concat<axis=2>(a, b)""",
    "positions": """e = Squeeze(w) z = Squeeze(zero) o = Squeeze(one) r = Range(z, e, o)
        f = Cast<to=1>(r) y = Mul(x, f)""",
    "size_as_data": "f = Cast<to=1>(w) r = Sqrt(f) y = Div(x, r)",
    "filled": "c = ConstantOfShape<value=float[1]{3}>(s) y = Concat<axis=1>(x, c)",
    "same_padding": """y = MaxPool<kernel_shape=[3,2], strides=[2,2], auto_pad="SAME_UPPER">(x)""",
    "uneven_split": "a, b = Split<axis=3, num_outputs=2>(x) y = Concat<axis=3>(b, a)",
    "einsum": """y = Einsum<equation="nchw,ndhw,ndhv->vcn">(x, x, x)""",
    "tile": "t = Concat<axis=0>(one, w, two, one) y = Tile(x, t)",
    "sequence": """q = SplitToSequence<axis=1, keepdims=0>(x) i = Squeeze(minus)
        y = SequenceAt(q, i)""",
}


@pytest.mark.parametrize("name", OPEN_SHAPES)
def test_one_engine_takes_every_size(cuboid, name):
    model = model_of(SIZES + OPEN_SHAPES[name])
    engine = build(cuboid, model)
    for x in (random(1, 2, 4, 8), random(3, 2, 7, 3), random(2, 2, 2, 5)):
        if name == "pad_that_may_crop":  # the reference takes no negative pads
            padded = np.pad(x, [(0, 0)] * 3 + [(1, 4)], constant_values=0.5)
            want = padded[..., 4:0:-1]
        else:
            (want,) = ReferenceEvaluator(model).run(None, {"x": x})
        got = run(cuboid, engine, x=x)["y"]
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def test_a_shared_name_does_not_tie_extents(cuboid):
    engine = build(cuboid, model_of("y = Relu(x)", "None,None"))
    assert run(cuboid, engine, x=random(2, 3))["y"].shape == (2, 3)


def test_what_the_graph_requires_does(cuboid):
    text = """g (float[a,b,c] x, float[a,b,f] z) => (float[] y) {
        s = Add(x, z) j = Concat<axis=1>(s, z) t = Concat<axis=1>(x, z) u = Add(j, t)
        y = Conv(u, w) }"""
    assert input_shapes(cuboid, parse(text, w=random(1, 6, 1))) == [["a", 3, "c"]] * 2


def test_an_extent_with_a_name_of_its_own_broadcasts(cuboid):
    engine = build(cuboid, "g (float[a,3] x, float[b,c] z) => (float[] y) { y = Sub(x, z) }")
    for a, b, c in ((4, 4, 3), (4, 1, 3), (1, 4, 1)):
        x, z = random(a, 3), random(b, c) + 1
        np.testing.assert_array_equal(run(cuboid, engine, x=x, z=z)["y"], x - z)
    np.savez(cuboid.folder / "in.npz", x=random(4, 3), z=random(2, 3))
    cuboid.refuses("run", engine, "--inputs=in.npz", "-o", "z.npz", saying=['"y"', "must be 1 or"])
    cuboid("bench", engine, "--device=cpu", "--repeats=1")


def test_a_cut_makes_an_inner_tensor_an_input(cuboid):
    model = model_of("a = Neg(x) b = my.Warp(a) c = Mul(b, half) y = Abs(c)", "n,3")
    source = save(cuboid, model)
    [port] = cuboid.json("check", source, "--cut=a", "--outputs=a")["inputs"]
    assert (port["name"], port["shape"][1]) == ("a", 3)
    b = random(2, 5)
    np.testing.assert_array_equal(run(cuboid, source, "--cut=b", b=b)["y"], np.abs(b / 2))
    cuboid.refuses("check", source, "--cut=c", saying=['"c"', "element type"])
    cuboid.refuses("check", source, "--cut=d", saying=['no tensor named "d"'])


def test_an_if_on_a_size_needs_the_shape(cuboid):
    model = model_of(
        SIZES
        + """c = Equal(w, one) y = If(c) <then_branch = t () => (float[] a) { a = Neg(x) },
                                               else_branch = e () => (float[] b) { b = Abs(x) }>"""
    )
    assert "--shape" in problems(cuboid, model)[0]["advice"]
    for x, expected in ((random(1, 2, 3, 1), np.negative), (random(1, 2, 3, 2), np.abs)):
        np.testing.assert_array_equal(run(cuboid, "model.onnx", x=x)["y"], expected(x))


def test_a_squeeze_without_axes_never_guesses(cuboid):
    engine = build(cuboid, model_of("y = Squeeze(x)", "n,1,3"))
    assert run(cuboid, engine, x=random(2, 1, 3))["y"].shape == (2, 3)
    np.savez(cuboid.folder / "in.npz", x=random(1, 1, 3))
    cuboid.refuses("run", engine, "--inputs=in.npz", "-o", "z.npz", saying=["Squeeze", "--shape"])


def test_lists_every_problem_but_no_consequence(cuboid):
    found = problems(
        cuboid,
        model_of("""a = my.Warp(x) b = Conv(a, a) c = STFT(b, b, b) d = Relu<leak=1>(x)
                    e = Pad<mode="mirror">(x, zero) f = Neg(x, x) y = Sum(c, d, e, f)"""),
    )
    assert [(p["node"], p["op"]) for p in found] == [
        ("a", "Warp"),
        ("c", "STFT"),
        ("d", "Relu"),
        ("e", "Pad"),
        ("f", "Neg"),
    ]
    assert [p["input_types"] for p in found[:2]] == [["float32[n,2,h,w]"], ["?"] * 3]
    assert '"leak"' in found[2]["reason"]
    assert "reflect" in found[3]["advice"]


@pytest.mark.parametrize(
    ("body", "saying"),
    [
        ("y = Conv<strides=[1,1,1,1]>(x, k)", "tf2onnx"),
        ("y = Conv<kernel_shape=[1,1]>(x, k)", "kernel_shape"),
        ("y = Conv<group=0>(x, k)", "groups"),
        ('y = Conv<auto_pad="VALID", pads=[1,1,1,1]>(x, k)', "different padding"),
        ("y = Conv<strides=2>(x, k)", "list of integers"),
        ("y = MaxPool<kernel_shape=[2]>(x)", "rank 3"),
        ("y = Gather<axis=1>(x, four)", "out of range"),
        ("y = Softmax<axis=4>(x)", "axis 4"),
        ("y = Transpose<perm=[0,1,1,2]>(x)", "twice"),
        ("t = Concat<axis=0>(minus, minus) y = Reshape(x, t)", "-1"),
        ("y = Slice(x, zero, one, zero, zero)", "step"),
        ("i = Cast<to=7>(x) y = Reshape(x, i)", "computed from data"),
        ("t = Cast<to=9>(one) y = Dropout(x, half, t)", "evaluation mode"),
        ("y = Cast<to=17>(x)", "float8e4m3fn"),
        ("y = Add(x, one)", "one type"),
    ],
)
def test_a_bad_node_is_named(cuboid, body, saying):
    (problem,) = problems(cuboid, model_of(body, k=random(1, 2, 3, 3)))
    assert problem["node"] == "y"
    assert saying in problem["reason"] + problem["advice"]


def test_an_unbatched_convolution_runs_with_a_warning(cuboid):
    model = model_of("y = Conv(x, k)", "2,4,5", k=random(3, 2, 1, 1))
    assert "no batch axis" in cuboid("check", save(cuboid, model)).stderr
    want = np.einsum("fc,chw->fhw", random(3, 2, 1, 1)[..., 0, 0], random(2, 4, 5))
    np.testing.assert_allclose(run(cuboid, "model.onnx", x=random(2, 4, 5))["y"], want, atol=1e-5)


def test_a_matrix_of_zeros_stands_for_no_bias(cuboid):
    x, w = random(1, 2, 3, 4), random(5, 2, 1, 1)
    source = save(cuboid, model_of("y = Conv(x, w, b)", w=w, b=np.zeros((5, 2), "f")))
    wanted = np.einsum("nchw,kc->nkhw", x, w[..., 0, 0])
    np.testing.assert_allclose(run(cuboid, source, x=x)["y"], wanted, atol=1e-5)
    [problem] = problems(cuboid, model_of("y = Conv(x, w, b)", w=w, b=np.ones((5, 2), "f")))
    assert "length of the bias" in problem["reason"]


def test_an_op_from_a_later_opset_runs_with_a_warning(cuboid):
    model = model_of("y = HardSwish(x)", "3", opset=11)
    assert "opset 11 has no HardSwish" in cuboid("check", save(cuboid, model)).stderr


def test_old_softmax_spans_the_trailing_axes(cuboid):
    x = random(2, 3, 4)
    got = run(cuboid, save(cuboid, model_of("y = Softmax(x)", "2,3,4", opset=11)), x=x)["y"]
    np.testing.assert_allclose(got, np.exp(x) / np.exp(x).sum((1, 2), keepdims=True), rtol=1e-5)


# With 6 channels the groups are whole channels; with 4 they are not, and no group norm may be used.
@pytest.mark.parametrize("shape", [(2, 6, 3, 2), (2, 4, 3, 3)])
def test_an_instance_norm_of_a_reshaped_tensor(cuboid, shape):
    model = model_of(
        "t = Constant<value_ints=[0,3,-1]>() r = Reshape(x, t) y = InstanceNormalization(r, a, b)",
        ",".join(map(str, shape)),
        a=random(3),
        b=random(3) + 1,
    )
    (want,) = ReferenceEvaluator(model).run(None, {"x": random(*shape)})
    got = run(cuboid, save(cuboid, model), x=random(*shape))["y"]
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_resize_of_opset_10_rounds_up_where_it_shrinks(cuboid):
    model = model_of("y = Resize(x, k)", "2,4", opset=10, k=np.float32([1.5, 0.6]))
    got = run(cuboid, save(cuboid, model), x=np.float32([[1, 2, 3, 4], [5, 6, 7, 8]]))["y"]
    assert got.tolist() == [[1, 3], [1, 3], [5, 7]]
