"""Template rendering and data URI encoding. Template values are HTML-escaped unless marked as markup."""

import base64

import cv2
import jinja2

from stillwatch.vision.kernel import Array

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.ChoiceLoader(
        [jinja2.PackageLoader("stillwatch_trainer", "."), jinja2.PackageLoader("stillwatch.web", "static")]
    ),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_template(template_name: str, /, **context: object) -> str:
    """Render `template_name`, a path relative to the package, with the variables in `context`."""
    return _ENVIRONMENT.get_template(template_name).render(context)


def encode_data_uri(media_type: str, content: bytes) -> str:
    """Return `content` as a base64 data URI of `media_type`."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def encode_jpeg_uri(bgr_image: Array, quality: int = 85) -> str:
    """Return `bgr_image` as a JPEG data URI. `quality` ranges from 0 to 100."""
    _, jpeg = cv2.imencode(".jpg", bgr_image, (cv2.IMWRITE_JPEG_QUALITY, quality))
    return encode_data_uri("image/jpeg", jpeg.tobytes())
