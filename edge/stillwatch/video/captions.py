"""Text on images, in any script for which the system has a font."""

import logging
import subprocess
import threading
from functools import cache, lru_cache

import cv2

from stillwatch.vision.kernel import UInt8Array

log = logging.getLogger(__name__)

Colour = tuple[int, int, int]
WHITE: Colour = (255, 255, 255)
FONT_SIZE_PX = 13
MIN_FONT_SIZE_PX = 9
"""Size below which text that is wider than the image is clipped instead of shrunk."""
FONT_WEIGHT = 450
LINE_HEIGHT_RATIO = 1.4
PADDING_PX = 3
FONT_LOOKUP_TIMEOUT_S = 5.0
FONT_PACKAGES = "fontconfig fonts-dejavu-core fonts-freefont-ttf fonts-wqy-microhei fonts-unifont"
"""Debian packages that together cover Unicode's Basic Multilingual Plane."""
BUILTIN_FONT = "sans"

_font_lock = threading.Lock()
"""Lock on all fonts, since OpenCV stores the current size and weight in the font."""


def get_caption_height(font_size_px: int = FONT_SIZE_PX) -> int:
    """Return the height in pixels of a caption at `font_size_px`."""
    return round(font_size_px * LINE_HEIGHT_RATIO)


def draw_caption(
    image: UInt8Array, text: str, left: int, top: int, background: Colour, font_size_px: int = FONT_SIZE_PX
) -> None:
    """Draw `text` on a rectangle of `background` at `left` and `top`, moved and shrunk to fit within `image`."""
    image_height, image_width = image.shape[:2]
    height = get_caption_height(font_size_px)
    font = find_font(text)
    with _font_lock:
        width = _measure_width(text, font, font_size_px)
        while width > image_width and font_size_px > MIN_FONT_SIZE_PX:
            font_size_px -= 1
            width = _measure_width(text, font, font_size_px)
        left = max(min(left, image_width - width), 0)
        top = max(min(top, image_height - height), 0)
        cv2.rectangle(image, (left, top), (left + width, top + height), background, cv2.FILLED)
        cv2.putText(
            image, text, (left + PADDING_PX, top + round(0.75 * height)), WHITE, font, font_size_px, FONT_WEIGHT
        )


def find_font(text: str) -> cv2.FontFace:
    """Return the font that best covers `text`. The first lookup for its characters takes tens of milliseconds."""
    return _load_font(_find_font_path("".join(sorted({character for character in text if not character.isascii()}))))


def _measure_width(text: str, font: cv2.FontFace, font_size_px: int) -> int:
    return int(cv2.getTextSize((0, 0), text, (0, 0), font, font_size_px, FONT_WEIGHT)[2]) + 2 * PADDING_PX


@lru_cache(maxsize=256)
def _find_font_path(characters: str) -> str:
    """Return the path of the system font that fontconfig selects for `characters`, or else `BUILTIN_FONT`."""
    if not characters:
        return BUILTIN_FONT
    charset = " ".join(f"{ord(character):x}" for character in characters)
    pattern = f"sans-serif:outline=true:color=false:charset={charset}"
    try:
        covering_fonts = _run_fontconfig("fc-list", f":charset={charset}")
        path = _run_fontconfig("fc-match", pattern)
    except (OSError, subprocess.SubprocessError):
        covering_fonts = path = ""
    if not covering_fonts:
        log.warning("No system font has all of %r, so images may show '?'. Install %s.", characters, FONT_PACKAGES)
    return path or BUILTIN_FONT


def _run_fontconfig(program: str, pattern: str) -> str:
    command = [program, "--format=%{file}", pattern]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=FONT_LOOKUP_TIMEOUT_S).stdout


@cache
def _load_font(path: str) -> cv2.FontFace:
    font = cv2.FontFace()
    return font if font.set(path) else cv2.FontFace(BUILTIN_FONT)
