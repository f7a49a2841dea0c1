"""Seeded image and timing disturbances that can be applied to any clip."""

import math
from dataclasses import replace

import cv2
import numpy as np

from tests.helpers.clips import make_decoded_frame

PERIOD_S = 4.0
"""Interval between changes of an intermittent disturbance, short enough that every clip contains several."""
DISTURBANCES = {}
"""Functions by name. Each takes decoded frames, a strength of 1 or 2 and an optional seed, and returns frames."""


def transform_frames(decoded_frames, transform):
    """Yield `decoded_frames` with each image replaced by `transform(bgr, time_s)`."""
    for frame in decoded_frames:
        bgr = transform(frame.image.to_ndarray(format="bgr24"), frame.time_s)
        yield make_decoded_frame(frame.number, frame.time_s, bgr)


def register_image_disturbance(name):
    """Return a decorator that registers a factory `(strength, rng) -> transform` in `DISTURBANCES` as `name`."""

    def register_factory(make_transform):
        def apply_disturbance(decoded_frames, strength, seed=0):
            return transform_frames(decoded_frames, make_transform(strength, np.random.default_rng(seed)))

        DISTURBANCES[name] = apply_disturbance
        return make_transform

    return register_factory


def register_timing_disturbance(name):
    """Return a decorator that registers a function `(frames, strength) -> frames` in `DISTURBANCES` as `name`."""

    def register_function(function):
        DISTURBANCES[name] = lambda decoded_frames, strength, seed=0: function(decoded_frames, strength)
        return function

    return register_function


def is_disturbance_active(time_s):
    return (time_s + 1) // PERIOD_S % 2 == 1


def apply_gain(bgr, gain):
    """Multiply `bgr` by `gain`, which is a scalar or a function of normalised x and y coordinates."""
    if callable(gain):
        gain_map = gain(*np.meshgrid(np.linspace(0, 1, 80), np.linspace(0, 1, 60))).astype(np.float32)
        return cv2.multiply(bgr, cv2.merge([cv2.resize(gain_map, bgr.shape[1::-1])] * 3), dtype=cv2.CV_8U)
    return cv2.convertScaleAbs(bgr, alpha=gain)


def shift_image(bgr, dx_px, dy_px):
    translation = np.float32([[1, 0, dx_px], [0, 1, dy_px]])
    return cv2.warpAffine(bgr, translation, bgr.shape[1::-1], borderMode=cv2.BORDER_REFLECT)


def overlay_white(bgr, opacity):
    """Blend white over `bgr`. `opacity` is a uint8 alpha mask of shape (height, width)."""
    return cv2.add(bgr, cv2.multiply(255 - bgr, cv2.merge([opacity] * 3), scale=1 / 255))


def add_noise(bgr, rng, sigma):
    """Add the same Gaussian noise, of standard deviation `sigma`, to all three channels of `bgr`."""
    cv2.setRNGSeed(int(rng.integers(2**31)))
    return cv2.add(bgr, cv2.merge([cv2.randn(np.empty(bgr.shape[:2], np.int8), 0, sigma)] * 3), dtype=cv2.CV_8U)


def simulate_infrared(bgr, strength=1):
    """Return `bgr` in greyscale, with brighter foliage and red fabric, and with the illuminator's vignetting."""
    grey_image = cv2.transform(bgr, np.array([[-0.2 * strength, 0.5, 0.5 + 0.2 * strength]] * 3))
    return apply_gain(grey_image, lambda x, y: 1.1 - 0.6 * strength * ((x - 0.5) ** 2 + (y - 0.6) ** 2))


@register_image_disturbance("lamp")
def make_lamp_transform(strength, _):
    return lambda bgr, time_s: apply_gain(bgr, (1.5, 0.4)[strength - 1]) if is_disturbance_active(time_s) else bgr


@register_image_disturbance("spotlight")
def make_spotlight_transform(strength, _):
    def compute_gain(x, y):
        return 1 + 0.4 * strength * np.clip((0.3 - np.hypot(x - 0.4, y - 0.6)) * 20, 0, 1)

    return lambda bgr, time_s: apply_gain(bgr, compute_gain) if is_disturbance_active(time_s) else bgr


@register_image_disturbance("infrared")
def make_infrared_transform(strength, _):
    return lambda bgr, time_s: simulate_infrared(bgr, strength) if is_disturbance_active(time_s) else bgr


@register_image_disturbance("exposure")
def make_exposure_transform(strength, _):
    return lambda bgr, time_s: apply_gain(bgr, 1 + 0.3 * math.sin(time_s * strength**2))


@register_image_disturbance("cloud")
def make_cloud_transform(strength, _):
    def transform_image(bgr, time_s):
        center_x = time_s * 0.15 * strength % 2.4 - 0.5
        return apply_gain(
            bgr, lambda x, y: 1 - 0.25 * strength * np.clip((0.4 - abs(x + 0.3 * y - center_x)) * 7, 0, 1)
        )

    return transform_image


@register_image_disturbance("headlights")
def make_headlights_transform(strength, _):
    def transform_image(bgr, time_s):
        center_x = time_s * 0.5 % 3 - 1
        return apply_gain(
            bgr, lambda x, y: 1 + 0.5 * strength * np.exp(-(((x - center_x) / 0.2) ** 2) - ((y - 0.6) / 0.2) ** 2)
        )

    return transform_image


@register_image_disturbance("shake")
def make_shake_transform(strength, rng):
    return lambda bgr, _: shift_image(bgr, *rng.uniform(-1.5, 1.5, 2) * strength)


@register_image_disturbance("nudge")
def make_offset_transform(strength, _):
    return lambda bgr, time_s: shift_image(bgr, 0.015 * strength * bgr.shape[1], 0) if time_s > 3 else bgr


@register_image_disturbance("rain")
def make_rain_transform(strength, rng):
    def transform_image(bgr, _):
        height, width = bgr.shape[:2]
        mask = np.zeros((height, width), np.uint8)
        start_points = rng.uniform(0, (width, height), (150 * strength, 1, 2))
        lines = start_points + np.array([[0, 0], [0.01 * height, 0.06 * height]])
        cv2.polylines(mask, lines.astype(np.int32), False, 60 * strength, 1 + width // 700)
        return overlay_white(bgr, mask)

    return transform_image


@register_image_disturbance("snow")
def make_snow_transform(strength, rng):
    flakes = rng.uniform((0, 0, 0.15, 0.002), (1, 1, 0.5, 0.004 * strength), (100 * strength, 4))

    def transform_image(bgr, time_s):
        height, width = bgr.shape[:2]
        mask = np.zeros((height, width), np.uint8)
        for x, y, speed, radius in flakes.tolist():
            center = int((x + 0.02 * math.sin(time_s + 9 * y)) * width), int((y + speed * time_s) % 1 * height)
            cv2.circle(mask, center, max(round(radius * width), 1), 200, cv2.FILLED, cv2.LINE_AA)
        return overlay_white(bgr, mask)

    return transform_image


@register_image_disturbance("insect")
def make_insect_transform(strength, rng):
    """Simulate an out-of-focus insect close to the lens, lit by the camera's illuminator."""
    phases = rng.uniform(0, 6, 4)

    def transform_image(bgr, time_s):
        x, y = 0.5 + 0.3 * np.sin(phases + time_s * np.array([1.1, 3.7, 1.7, 4.3])).reshape(2, 2) @ (1, 0.4)
        mask = np.zeros((120, 160), np.uint8)
        cv2.circle(mask, (int(x * 160), int(y * 120)), 4 * strength, 220, cv2.FILLED)
        return overlay_white(bgr, cv2.resize(cv2.GaussianBlur(mask, (0, 0), 1.2 * strength), bgr.shape[1::-1]))

    return transform_image


@register_image_disturbance("web")
def make_spider_web_transform(strength, _):
    def transform_image(bgr, time_s):
        height, width = bgr.shape[:2]
        mask = np.zeros((height, width), np.uint8)
        for x in (0.3, 0.7)[:strength]:
            offset_x = 0.02 * strength * math.sin(5 * time_s + x)
            points = np.array([(x + 0.2 * y + offset_x * math.sin(math.pi * y), y) for y in np.linspace(0, 1, 12)])
            cv2.polylines(mask, [(points * (width, height)).astype(np.int32)], False, 150, width // 160, cv2.LINE_AA)
        return overlay_white(bgr, cv2.blur(mask, (3, 3)))

    return transform_image


@register_image_disturbance("night_noise")
def make_night_noise_transform(strength, rng):
    return lambda bgr, _: add_noise(apply_gain(bgr, 0.25), rng, 2.5 * strength)


@register_image_disturbance("key_frames")
def make_low_bitrate_transform(strength, _):
    """Simulate a low-bitrate encoder: blocking artefacts that a key frame clears every 2 s."""

    def transform_image(bgr, time_s):
        quality = 80 if time_s % 2 < 0.15 else 30 // strength
        return cv2.imdecode(cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, quality))[1], cv2.IMREAD_COLOR)

    return transform_image


@register_image_disturbance("smear")
def make_packet_loss_transform(strength, rng):
    """Simulate packet loss: displaced blocks, and one row repeated to the bottom edge, until the next key frame."""

    def transform_image(bgr, time_s):
        if time_s % PERIOD_S < PERIOD_S - 0.5 * strength:
            return bgr
        row = int(len(bgr) * rng.uniform(0.3, 0.8)) // 16 * 16
        bgr = bgr.copy()
        bgr[row - 32 : row] = np.roll(bgr[row - 32 : row], rng.integers(-16, 16), axis=1)
        bgr[row:] = bgr[row]
        return bgr

    return transform_image


@register_timing_disturbance("repeats")
def duplicate_frames(decoded_frames, strength):
    """Replace every third image (`strength` 1) or every second image (`strength` 2) with the preceding one."""
    image = None
    for index, frame in enumerate(decoded_frames):
        if index % (4 - strength) != 1:
            image = frame.image
        yield replace(frame, image=image)


@register_timing_disturbance("gaps")
def drop_frames(decoded_frames, strength):
    return (frame for frame in decoded_frames if frame.time_s % PERIOD_S < PERIOD_S - 0.5 * strength)


@register_timing_disturbance("lost_time")
def stall_frames(decoded_frames, strength):
    """Simulate frame loss with continuous timestamps: the image freezes periodically and then skips ahead."""
    image = None
    for frame in decoded_frames:
        if frame.time_s % PERIOD_S < PERIOD_S - 0.4 * strength:
            image = frame.image
        yield replace(frame, image=image)


def pan_image(bgr):
    return shift_image(bgr, 0.05 * bgr.shape[1], 0)


def cover_image(bgr):
    bgr = bgr.copy()
    bgr[:, : bgr.shape[1] * 4 // 5] = 40
    return bgr


def blur_image(bgr):
    kernel_size = (bgr.shape[1] // 25,) * 2
    return cv2.blur(cv2.blur(bgr, kernel_size), kernel_size)


def simulate_tampering(decoded_frames, reason, start_s, end_s):
    """Alter the frames from `start_s` to `end_s`. `reason` is "moved", "covered", "blurred" or "frozen"."""
    last_unaltered_image = None

    def transform_image(bgr, time_s):
        nonlocal last_unaltered_image
        if not start_s <= time_s < end_s:
            last_unaltered_image = bgr
            return bgr
        if reason == "frozen":
            return last_unaltered_image
        return {"moved": pan_image, "covered": cover_image, "blurred": blur_image}[reason](bgr)

    return transform_frames(decoded_frames, transform_image)
