"""Makes `import tensorrt` give `cuboid.tensorrt`."""

import sys

from cuboid import tensorrt

sys.modules[__name__] = tensorrt
