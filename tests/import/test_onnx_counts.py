"""Sizes, places and branches that depend on the data, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_text import build, parse, random, run, save

NUMBERS = {
    "zero": np.array([0]),
    "one": np.array([1]),
    "two": np.array([2]),
    "five": np.array([5]),
    "minus": np.array([-1]),
    "last": np.array([2**63 - 1]),
    "first": np.array(-(2**63) + 1)[None],
    "i0": np.array(0),
    "i1": np.array(1),
    "f0": np.float32(0),
    "w": random(4, 3),
    "k": random(2, 1, 3),
}
# r is the rows of x whose first number is positive, and n their count. z is the others.
ROWS = """head = Gather<axis=1>(x, i0) keep = Greater(head, f0) r = Compress<axis=0>(x, keep)
    drop = Not(keep) z = Compress<axis=0>(x, drop) s = Shape(r) n = Slice(s, zero, one) """


def model_of(body, outputs="y", inputs="float[rows,4] x", opset=18, **weights):
    ports = ", ".join(outputs.split())
    return parse(f"g ({inputs}) => ({ports}) {{ {body} }}", opset, **(NUMBERS | weights))


def expected(model, **inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [port.name for port in model.graph.output]
    return dict(zip(names, session.run(names, inputs), strict=True))


def check(cuboid, model, *feeds, atol=1e-5):
    engine = build(cuboid, model)
    for feed in feeds:
        got, want = run(cuboid, engine, **feed), expected(model, **feed)
        assert list(got) == list(want)
        for name, value in want.items():
            np.testing.assert_allclose(got[name], value, 1e-5, atol, err_msg=name, strict=True)


def rows(signs):
    x = random(len(signs), 4)
    x[:, 0] = np.abs(x[:, 0]) * [1 if sign == "+" else -1 for sign in signs]
    return {"x": x}


SOME, ALL, ONE, NONE = rows("+-++--+"), rows("+++"), rows("-+--"), rows("-----")
READERS = {
    "moves": """a = Transpose(r) b = Reshape(a, minus) c = Concat<axis=0>(r, x, z, r)
        d = Slice(r, one, last, zero, two) e = Slice(r, minus, first, zero, minus)
        f = NonZero(r) g = Tile(r, t)""",
    "sums": """a = ReduceSum(r, zero) b = Softmax<axis=0>(r) c = CumSum<reverse=1>(r, i0)
        u = Transpose(r) d = MatMul(u, r) e = MatMul(r, u) f = ReduceProd(r, zero)
        g = MatMul(r, w)""",
    "sizes": """a = Shape(z) m = Squeeze(n) b = Range(i0, m, i1) left = Sub(five, n)
        p = Concat<axis=0>(zero, zero, left, zero) c = Pad(r, p) q = Concat<axis=0>(left, two)
        d = ConstantOfShape(q) e = Slice(x, n, last) o = Min(n, two) f, g = TopK<axis=0>(r, o)""",
    "writes": """at = NonZero(keep) i = Transpose(at) u = Neg(r) a = ScatterND(x, i, u)
        b = ScatterND<reduction="add">(x, i, u) c = GatherND(x, i) v = Unsqueeze(r, one)
        d = Conv(v, k) e = LayerNormalization(r, gain) f = Mul(c, r) g = Size(r)""",
}


@pytest.mark.parametrize("name", READERS)
def test_readers_honour_a_count(cuboid, name):
    model = model_of(ROWS + READERS[name], "a b c d e f g", t=np.array([2, 3]), gain=random(4))
    check(cuboid, model, SOME, ALL, ONE, NONE)


def test_searches_ignore_the_padding(cuboid):
    body = """v = Exp(r) u = Neg(v) a = ReduceMax(u, zero) b = ReduceMin(v, zero)
        c = ReduceMean(r, zero) d = ArgMax(u) e = ArgMin<select_last_index=1>(v)
        f, g = TopK<axis=0, largest=0>(v, one) h = Gather(r, minus)"""
    check(cuboid, model_of(ROWS + body, "a b c d e f g h"), SOME, ALL, ONE)


@pytest.mark.parametrize(
    ("body", "saying"),
    [
        ("y = Add(r, z)", "must broadcast"),
        ("y, i = TopK<axis=0>(r, five)", "at least k"),
        ("i = ArgMax<keepdims=0>(head) j = Add(i, five) y = Gather(r, j)", "out of range"),
    ],
)
def test_data_that_a_node_cannot_take_fails_the_run(cuboid, body, saying):
    np.savez(cuboid.folder / "in.npz", **SOME)
    engine = build(cuboid, model_of(ROWS + body))
    cuboid.refuses("run", engine, "--inputs=in.npz", "-o", "out.npz", saying=['"y"', saying])


def test_a_window_over_a_count_is_refused_by_name(cuboid):
    model = model_of(ROWS + "v = Reshape(r, t) y = Conv(v, k)", t=np.array([1, 1, -1]))
    [problem] = cuboid.json("check", save(cuboid, model), status=1)["problems"]
    assert (problem["node"], problem["op"]) == ("y", "Conv")
    assert "depends on the data" in problem["reason"]


def test_a_counted_model_is_calibrated(cuboid):
    body = "c = Conv(x, filters) keep = Greater(c, f0) y = NonZero(keep)"
    model = model_of(body, inputs="float[1,32,6,6] x", filters=random(32, 32, 3, 3))
    np.save(cuboid.folder / "data.npy", random(8, 32, 6, 6))
    engine = build(cuboid, model, "--precision=int8", "--calibrate=data.npy")
    x = random(1, 32, 6, 6)
    got, want = run(cuboid, engine, x=x)["y"], expected(model, x=x)["y"]
    assert len(got) == 4 and abs(got.shape[1] - want.shape[1]) < 10


def test_reports_show_the_bound_and_hide_the_counts(cuboid):
    model = model_of("y = NonZero(x)", inputs="float[3,4] x")
    for source in (save(cuboid, model), build(cuboid, model)):
        for command in ("check", "inspect"):
            [port] = cuboid.json(command, source)["outputs"]
            assert (port["shape"], port["counted_axes"]) == ([2, "<=12"], [1])
    assert cuboid.json("compare", "model.onnx", "--device=cpu")["agrees"]
    once = ["--duration=0", "--warmUp=0", "--dumpOutput"]
    save(cuboid, model_of("e = Exp(x) m = Less(e, f0) y = NonZero(m)", inputs="float[3,4] x"))
    assert "y: (2x0)" in cuboid("trtexec", "--onnx=model.onnx", *once).stdout
    cuboid.refuses("export", "model.onnx", "-o", "new.onnx", saying=["depend on the data"])


def test_a_branch_that_is_not_taken_cannot_fail(cuboid):
    body = """some = Greater(n, zero) y = If(some) <
        then_branch = t () => (a) { i = ArgMax<keepdims=0>(r) a = Gather(r, i) },
        else_branch = e () => (b) { b = Slice(x, zero, two) }>"""
    check(cuboid, model_of(ROWS + body), SOME, NONE)


def test_a_slice_at_a_computed_place(cuboid):
    body = """a = Slice(x, b, e, both) c = Slice(x, e, b, both, back) h = Slice(b, zero, one)
        d = Slice(x, zero, h)"""
    inputs = "float[rows,4] x, int64[2] b, int64[2] e"
    model = model_of(body, "a c d", inputs, both=np.array([0, 1]), back=np.array([-2, -1]))
    places = [([1, 0], [5, 3]), ([-3, -9], [99, -1]), ([4, 2], [2, 2])]
    check(cuboid, model, *(SOME | {"b": np.array(b), "e": np.array(e)} for b, e in places))


def test_a_crop_keeps_its_size_or_fails(cuboid):
    body = "b = Sub(c, one) e = Add(c, two) y = Slice(x, b, e)"
    model = model_of(body, inputs="float[7,4] x, int64[1] c")
    assert cuboid.json("check", save(cuboid, model))["outputs"][0]["shape"] == [3, 4]
    check(cuboid, model, *(SOME | {"c": np.array([c])} for c in (1, 5, -4)))
    np.savez(cuboid.folder / "in.npz", **SOME, c=np.array([6]))
    cuboid.refuses("run", "model.engine", "--inputs=in.npz", "-o", "z.npz", saying=["lie inside"])


def detections(batch, count, classes):
    corners = np.abs(random(batch, count, 2)) * 9
    boxes = np.concatenate([corners, corners + 4 + random(batch, count, 2)], -1)
    return boxes, 1 / (1 + np.exp(-random(batch, classes, count)))


@pytest.mark.parametrize("limit", [7, 2**63 - 1])
def test_boxes_are_filtered_suppressed_and_pooled(cuboid, limit):
    body = """top = ReduceMax<keepdims=0>(s, both) keep = Greater(top, least)
        some = Compress<axis=1>(b, keep) scores = Compress<axis=2>(s, keep)
        y = NonMaxSuppression(some, scores, most, overlap, overlap)
        at = Gather<axis=1>(y, pair) boxes = GatherND(some, at) images = Gather<axis=1>(y, i0)
        pooled = RoiAlign<output_height=2, output_width=3, spatial_scale=0.5>(x, boxes, images)"""
    model = model_of(
        body,
        "y pooled",
        "float[2,n,4] b, float[2,3,n] s, float[2,5,8,9] x, float least",
        both=np.array([0, 1]),
        pair=np.array([0, 2]),
        most=np.array([limit]),
        overlap=np.float32([0.3]),
    )
    b, s = detections(2, 90, 3)
    feed = {"b": b, "s": s, "x": random(2, 5, 8, 9)}
    check(cuboid, model, *(feed | {"least": np.array(least, "f")} for least in (0, 0.8, 2)))


@pytest.mark.parametrize("centred", [0, 1])
def test_efficient_nms(cuboid, centred):
    b, s = detections(2, 40, 3)
    standard = model_of(
        "y = NonMaxSuppression(b, s, last, overlap, least)",
        inputs="float[2,40,4] b, float[2,3,40] s",
        overlap=np.float32([0.3]),
        least=np.float32([0.8]),
    )
    kept = expected(standard, b=b, s=s)["y"]
    body = f"""n, boxes, scores, classes = my.EfficientNMS_TRT<plugin_version="1",
        max_output_boxes=9, score_threshold=0.8, iou_threshold=0.3, background_class=1,
        score_activation=1, box_coding={centred}>(b, s)"""
    model = model_of(body, "n boxes scores classes", "float[2,40,4] b, float[2,40,3] s")
    low, high = np.split(b, 2, -1)
    given = np.concatenate([(low + high) / 2, high - low], -1) if centred else b
    got = run(cuboid, build(cuboid, model), b=given, s=np.log(s / (1 - s)).transpose(0, 2, 1))
    for image in range(2):
        found = [(s[image, c, i], c, i) for n, c, i in kept if n == image and c != 1]
        scores, classes, places = zip(*sorted(found, reverse=True)[:9], strict=True)
        count, zeros = len(places), [0] * (9 - len(places))
        assert got["n"][image].tolist() == [count]
        assert got["classes"][image].tolist() == [*classes, *zeros]
        np.testing.assert_allclose(got["scores"][image], [*scores, *zeros], 1e-5)
        np.testing.assert_allclose(got["boxes"][image, :count], b[image, places], atol=1e-5)


@pytest.mark.parametrize("length", [7, 600])
def test_fourier_transforms(cuboid, length):
    body = """a = DFT<onesided=1>(x, n) b = DFT<inverse=1, onesided=1>(a, n) c = DFT(a, n)
        d = DFT<inverse=1>(c)"""
    model = model_of(body, "a b c d", f"float[rows,{length - 2},1] x", 20, n=np.array(length))
    x = random(3, length - 2, 1)
    got = run(cuboid, build(cuboid, model), x=x)
    a = np.fft.rfft(x[..., 0], length)
    c = np.fft.fft(a, length)
    for name, want in {"a": a, "b": np.fft.irfft(a, length), "c": c, "d": np.fft.ifft(c)}.items():
        parts = np.stack([want.real, want.imag], -1)[..., : 1 + np.iscomplexobj(want)]
        np.testing.assert_allclose(got[name], parts, atol=2e-6 * np.abs(want).max(), err_msg=name)


def test_a_deformable_convolution_in_groups(cuboid):
    body = """y = DeformConv<group=2, offset_group=3, strides=[2,1], dilations=[1,2],
        pads=[1,0,0,2]>(x, filters, shifts, bias, mask)"""
    feed = {"x": random(2, 6, 5, 4), "shifts": random(2, 36, 3, 2), "mask": random(2, 18, 3, 2)}
    inputs = ", ".join(f"float{list(value.shape)} {name}" for name, value in feed.items())
    check(cuboid, model_of(body, "y", inputs, 19, filters=random(4, 3, 2, 3), bias=random(4)), feed)


def test_blocks_fold_into_a_volume(cuboid):
    body = "y = Col2Im<strides=[2,1,3], dilations=[2,1,1], pads=[1,0,2,0,1,0]>(x, image, block)"
    shapes = {"image": np.array([6, 4, 7]), "block": np.array([2, 2, 3])}
    model, x = model_of(body, inputs="float[n,24,36] x", **shapes), random(2, 24, 36)
    (want,) = ReferenceEvaluator(model).run(None, {"x": x})  # ONNX Runtime differs from it here
    np.testing.assert_allclose(run(cuboid, build(cuboid, model), x=x)["y"], want, atol=1e-5)


def test_what_onnx_runtime_fuses(cuboid):
    body = """
        a = com.microsoft.FusedMatMul<alpha=0.5, transB=1, transBatchA=1, transBatchB=1>(x, x)
        b = com.microsoft.BiasGelu(x, v) c = com.microsoft.FastGelu(x, v)
        d = com.microsoft.SkipLayerNormalization(x, b, v, v, v)
        e = com.microsoft.SkipSimplifiedLayerNormalization(x, b, v)
        f = SimplifiedLayerNormalization(x, v)
        g = com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.3>(square, packed)
        h = com.microsoft.Attention<num_heads=2>(x, packed, long, mask)
        i = com.microsoft.MultiHeadAttention<num_heads=2>(x, b, c, long, mask)"""
    weights = {"square": random(8, 8), "packed": random(8, 24), "v": random(8), "long": random(24)}
    model = model_of(body, "a b c d e f g h i", "float[2,3,8] x, int32[2,3] mask", **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    feed = {"x": random(2, 3, 8), "mask": np.int32([[1, 1, 0], [1, 1, 1]])}
    check(cuboid, model, feed, atol=1e-4)
