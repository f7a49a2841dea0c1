"""PNG encoding of a stack of greyscale images, concatenated vertically."""

from collections.abc import Sequence

import cv2
import numpy as np

from stillwatch.vision.kernel import UInt8Array


def encode_planes(planes: UInt8Array | Sequence[UInt8Array]) -> bytes:
    """Return `planes`, which must all have the same size, as one PNG."""
    return cv2.imencode(".png", np.vstack(list(planes)))[1].tobytes()


def decode_planes(content: bytes, height: int) -> UInt8Array:
    """Return the planes in the PNG `content`, as uint8 (count, `height`, width)."""
    planes = np.asarray(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_GRAYSCALE), np.uint8)
    return planes.reshape(-1, height, planes.shape[1])
