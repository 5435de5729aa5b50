"""Ways of having TensorFlow save a model, each with two inputs and TensorFlow's results."""

import zlib

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

v1 = tf.compat.v1

RECIPES = {}


def recipe(make):
    RECIPES[make.__name__] = make
    return make


class Writer:
    def __init__(self, folder):
        self.folder = folder
        self.rng = np.random.default_rng(zlib.crc32(folder.name.encode()))

    def normal(self, *shape, scale=1.0):
        return np.asarray(scale * self.rng.standard_normal(shape), np.float32)

    def feeds(self, **shapes):
        """Two sets of inputs. A pair as an extent gives it a different size in each."""
        return [
            {
                name: self.normal(*(n[i] if isinstance(n, tuple) else n for n in shape))
                for name, shape in shapes.items()
            }
            for i in range(2)
        ]

    def value_for(self, variable):
        name = getattr(variable, "path", variable.name)
        shape = tuple(variable.shape)
        if "variance" in name or "gamma" in name:
            return self.rng.uniform(0.5, 1.5, shape).astype(np.float32)
        return self.normal(*shape, scale=max(np.prod(shape[:-1]), 9) ** -0.5)

    def randomise(self, weights):
        for variable in weights:
            if "float" in str(variable.dtype):
                variable.assign(self.value_for(variable))

    def record(self, feeds, run):
        for i, feed in enumerate(feeds):
            np.savez(self.folder / f"inputs{i}.npz", **feed)
            np.savez(self.folder / f"expected{i}.npz", **run(feed))

    def save(self, function, feeds, weights, **more_signatures):
        """Only the function is traced, which keeps the file small."""
        module = tf.Module()
        module.weights = [getattr(w, "value", w) if hasattr(w, "path") else w for w in weights]
        functions = {"serving_default": function, **more_signatures}
        signatures = {name: traced(f, feeds) for name, f in functions.items()}
        tf.saved_model.save(module, str(self.folder / "model"), signatures)

    def saved_model(self, function, feeds, weights=(), **more_signatures):
        self.save(function, feeds, weights, **more_signatures)
        self.record_saved_model(feeds)

    def record_saved_model(self, feeds):
        loaded = tf.saved_model.load(str(self.folder / "model"))
        serve = loaded.signatures["serving_default"]
        self.record(feeds, lambda feed: serve(**{k: tf.constant(v) for k, v in feed.items()}))

    def frozen(self, function, feeds, lower_control_flow=True):
        concrete = traced(function, feeds)
        frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=lower_control_flow)
        (self.folder / "model").write_bytes(frozen.graph.as_graph_def().SerializeToString())
        names = [tensor.op.name for tensor in frozen.outputs]
        self.record(
            feeds, lambda feed: dict(zip(names, tf.nest.flatten(concrete(**feed)), strict=True))
        )

    def session(self, build, feeds, fixed=None, freeze=True):
        """TensorFlow 1's graphs, loops and variables. `fixed` is fed to TensorFlow alone."""
        v1.disable_control_flow_v2()
        v1.disable_resource_variables()
        with tf.Graph().as_default(), v1.Session() as session:
            inputs = {s.name: v1.placeholder(s.dtype, s.shape, s.name) for s in specs(feeds)}
            outputs = {name: tf.identity(y, name) for name, y in build(**inputs).items()}
            for variable in v1.global_variables():
                variable.load(self.value_for(variable), session)
            if freeze:
                graph = v1.graph_util.convert_variables_to_constants(
                    session, session.graph_def, list(outputs)
                )
                (self.folder / "model").write_bytes(graph.SerializeToString())
            else:
                v1.saved_model.simple_save(session, str(self.folder / "model"), inputs, outputs)
            self.record(
                feeds,
                lambda feed: session.run(
                    outputs, {f"{name}:0": x for name, x in {**feed, **(fixed or {})}.items()}
                ),
            )
        v1.enable_control_flow_v2()
        v1.enable_resource_variables()


def specs(feeds):
    """An extent that differs between the two inputs is open."""
    first, second = feeds
    return [
        tf.TensorSpec(
            [a if a == b else None for a, b in zip(x.shape, second[name].shape, strict=True)],
            x.dtype,
            name,
        )
        for name, x in first.items()
    ]


def traced(function, feeds):
    return tf.function(function).get_concrete_function(**{s.name: s for s in specs(feeds)})
