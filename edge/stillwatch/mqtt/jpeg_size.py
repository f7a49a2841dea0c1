"""JPEG downscaling at publication time, since the broker's size limit is unknown until it is connected."""

import math

import cv2
import numpy as np

JPEG_QUALITY = 70
MIN_SIDE_PX = 32
"""Minimum length of the shorter side of a usable image."""


def fit_jpeg(jpeg: bytes, max_bytes: float) -> bytes:
    """Return `jpeg`, downscaled if it exceeds `max_bytes`. Return b"" if no usable image fits."""
    if len(jpeg) <= max_bytes:
        return jpeg
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR) if max_bytes > 0 else None
    if image is None:
        return b""
    scale = 1.0
    while len(jpeg) > max_bytes:
        # File size is roughly proportional to area. The factor 0.9 guarantees progress.
        scale *= 0.9 * math.sqrt(max_bytes / len(jpeg))
        if scale * min(image.shape[:2]) < MIN_SIDE_PX:
            return b""
        resized_image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        jpeg = cv2.imencode(".jpg", resized_image, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].tobytes()
    return jpeg
