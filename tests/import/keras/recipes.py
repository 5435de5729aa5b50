"""How the *_models.py files describe a model for make_models.py."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Recipe:
    build: Callable  # takes keras or tf_keras
    versions: tuple = (2, 3)
    forms: tuple = ("h5", "keras")
    inputs: tuple = ()  # their names, where Keras's tensors do not have them
    outputs: tuple = ()
    fp32_only: bool = False  # rounding would move a step or a tie

    @property
    def name(self):
        return self.build.__name__


def collector(recipes):
    def recipe(**settings):
        return lambda build: recipes.append(Recipe(build, **settings))

    return recipe


def is_keras3(k):
    return k.__version__.startswith("3")


def branches(k, inputs, tensors):
    """A model with each of `tensors` as an output, named by its place and its layer."""
    flat = [t for item in tensors for t in (item if isinstance(item, list | tuple) else [item])]
    return k.Model(inputs, {f"{i:03}_{t._keras_history[0].name}": t for i, t in enumerate(flat)})
