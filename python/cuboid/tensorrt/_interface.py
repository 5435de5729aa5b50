"""What TensorRT's engines know and cuboid's do not. It is saved as the engine's metadata."""

import json
from dataclasses import asdict, dataclass, field
from typing import TypeAlias

# For each input with open extents: its least, usual and largest shape.
Profile: TypeAlias = dict[str, list[list[int]]]


@dataclass
class Interface:
    name: str = "Unnamed Network 0"
    tensors: list[str] = field(default_factory=list)  # inputs, then outputs; cuboid drops a ":0"
    profiles: list[Profile] = field(default_factory=list)
    max_batch_size: int | None = None  # where the first axis is an implicit batch

    def to_metadata(self) -> str:
        return json.dumps({"tensorrt": asdict(self)})

    @classmethod
    def from_metadata(cls, metadata: str) -> "Interface":
        """An engine from `cuboid build` has none, or some other text."""
        try:
            saved = json.loads(metadata)["tensorrt"]
        except (ValueError, KeyError, TypeError):
            return cls()
        return cls(**{key: saved[key] for key in asdict(cls()) if key in saved})
