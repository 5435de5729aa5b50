"""Files that today's Keras does not write by itself, and files that must be refused."""

import io
import json
import shutil
import zipfile
from contextlib import contextmanager

import h5py
import keras
import numpy as np
import tf_keras

KERNEL = "model_weights/stem/stem/kernel:0"


def refusing(folder, model, *words):
    folder.mkdir(exist_ok=True)
    (folder / "case.json").write_text(json.dumps({"model": model, "refuse": words}))
    return folder / model


@contextmanager
def changed(root, source, name, file="model.h5"):
    shutil.copytree(root / source, root / name)
    with h5py.File(root / name / file, "r+") as content:
        yield content


def store_again(content, path, **storage):
    values = content[path][()]
    del content[path]
    content.create_dataset(path, data=values, **storage)


def edit_config(content, edit):
    config = json.loads(content.attrs["model_config"])
    edit(config["config"])
    content.attrs["model_config"] = json.dumps(config)


def hdf5_variants(root):
    source = "sequential_2_h5"
    with changed(root, source, "compressed_and_big_endian") as content:
        store_again(content, KERNEL, compression="gzip", shuffle=True, dtype=">f4")
    with changed(root, source, "half_precision_weights") as content:
        store_again(content, KERNEL, dtype="f2")
    with changed(root, source, "long_list_of_layers") as content:
        attributes = content["model_weights"].attrs
        names = np.array([name.encode() for name in attributes.pop("layer_names")])
        attributes["layer_names0"], attributes["layer_names1"] = names[:1], names[1:]
    with changed(root, source, "refuse_filter_plugin") as content:
        store_again(content, KERNEL, compression="lzf", dtype="f8")
    refusing(root / "refuse_filter_plugin", "model.h5", "stem", "plugin")

    # Each of these two would work if cuboid opened the file beside it.
    with changed(root, source, "refuse_external_link") as content:
        shutil.copy(root / source / "model.h5", root / "refuse_external_link" / "other.h5")
        del content[KERNEL]
        content[KERNEL] = h5py.ExternalLink("other.h5", KERNEL)
    refusing(root / "refuse_external_link", "model.h5", "stem", "not in the file")
    with changed(root, source, "refuse_external_storage") as content:
        values = content[KERNEL][()]
        values.tofile(root / "refuse_external_storage" / "other.bin")
        del content[KERNEL]
        outside = [("other.bin", 0, values.nbytes)]
        content.create_dataset(KERNEL, values.shape, values.dtype, external=outside)
    refusing(root / "refuse_external_storage", "model.h5", "stem", "another file")


def older_architectures(root):
    def forget_frozen_models(config):
        for layer in config["layers"]:
            if "layers" in layer["config"]:
                layer["config"].pop("trainable", None)
                forget_frozen_models(layer["config"])

    def from_addons(config):
        for layer in config["layers"]:
            if layer["class_name"] == "GroupNormalization":
                layer["class_name"] = "Addons>GroupNormalization"

    def rename_inner_layers(config):
        for layer in config["layers"][2]["config"]["layers"]:
            layer["config"]["name"] += "_renamed"

    for source, edit in [
        ("nested_and_frozen_2_h5", forget_frozen_models),
        ("norms_2_h5", from_addons),
        ("sequential_2_h5", rename_inner_layers),
    ]:
        with changed(root, source, edit.__name__) as content:
            edit_config(content, edit)


def archive_from_windows(root):
    """Keras 2.13 wrote other group names there."""
    folder = shutil.copytree(root / "sequential_2_keras", root / "archive_from_windows")
    with zipfile.ZipFile(folder / "model.keras") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    weights = io.BytesIO()
    with h5py.File(io.BytesIO(members["model.weights.h5"])) as old, h5py.File(weights, "w") as new:

        def copy(path, item):
            if isinstance(item, h5py.Dataset):
                owner, _, number = path.rpartition("/vars/")
                owner = owner.replace("layers", "_layer_checkpoint_dependencies").replace("/", "\\")
                new[f"{owner}/vars/{number}"] = item[()]

        old.visititems(copy)
    members["model.weights.h5"] = weights.getvalue()
    with zipfile.ZipFile(folder / "model.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)


def cudnn_layers(root, randomise):
    """These run only on a GPU, but Keras converts their weights for its own layers."""
    from tf_keras.src.layers.rnn import cudnn_gru, cudnn_lstm

    def network(lstm, gru):
        first = lstm(3, return_sequences=True, input_shape=(4, 5), name="memory")
        both = tf_keras.layers.Bidirectional(gru(2), name="both")
        return tf_keras.Sequential([first, both])

    folder = root / "cudnn_layers"
    folder.mkdir()
    random = np.random.default_rng(0)
    model = network(cudnn_lstm.CuDNNLSTM, cudnn_gru.CuDNNGRU)
    randomise(model, random)
    model.save(folder / "model.h5")
    plain = network(tf_keras.layers.LSTM, tf_keras.layers.GRU)
    plain.load_weights(folder / "model.h5")
    x = random.normal(size=(2, 4, 5)).astype("float32")
    np.savez(folder / "inputs.npz", memory_input=x)
    np.savez(folder / "expected.npz", both=plain(x))
    (folder / "case.json").write_text(json.dumps({"model": "model.h5"}))


def unsupported_models(root):
    layers = keras.layers

    class Dense(layers.Layer):
        """Shares its name with one of Keras's."""

        def call(self, x):
            return x

    class Whole(keras.Model):
        def call(self, x):
            return x

    def swish(x):
        return x

    def save(name, stack, *words, prepare=lambda model: None):
        model = keras.Sequential([keras.Input((3, 4), batch_size=2), *stack])
        prepare(model)
        model.save(refusing(root / f"refuse_{name}", "model.keras", *words))

    several = [
        layers.Lambda(lambda x: x, name="first"),
        keras.Sequential([layers.TimeDistributed(Dense(name="second"))]),
        layers.Dense(2, activation=swish, name="third"),
        layers.Discretization([0.0], name="fourth"),
    ]
    save("several_layers", several, "4 nodes", "first", "second", "third", "fourth", "custom")
    save("quantised", [layers.Dense(2)], "int8", prepare=lambda model: model.quantize("int8"))
    whole = Whole()
    whole(np.zeros((1, 2)))
    whole.save(refusing(root / "refuse_subclass", "model.keras", "Whole", "custom", "export"))


def write_all(root, randomise):
    hdf5_variants(root)
    older_architectures(root)
    archive_from_windows(root)
    cudnn_layers(root, randomise)
    unsupported_models(root)
