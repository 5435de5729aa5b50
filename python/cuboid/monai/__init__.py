"""MONAI bundles as engines, whose recipe holds the bundle's transforms.

>>> cuboid.monai.build("spleen_ct_segmentation", "spleen.engine")

That runs the bundle's code. `python -m cuboid.monai BUNDLE -o net.engine` does the same.
"""

from ._build import build

__all__ = ["build"]
