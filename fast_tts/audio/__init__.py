"""Audio as NumPy arrays: clips, files and devices."""

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]  # Mono, from -1 to 1.
SAMPLE_RATE = 24_000  # Of every 12Hz checkpoint.
FRAME_SEC = 0.08
