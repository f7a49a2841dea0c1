"""The container tag in which a recording lists the privacy masks that were blanked in it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated

from pydantic import Field, ValidationError

from stillwatch.vision.geometry import Points
from stillwatch.vision.schema import FrozenModel

Coordinate = Annotated[float, Field(ge=-2, le=3)]
"""A fraction of the image's width or height. A shifted mask may extend beyond the image."""


class PrivacyTag(FrozenModel):
    """Comment tag of a recording: the blanked polygons, in the orientation of its pixels before any rotation."""

    stillwatch_privacy: list[Annotated[list[tuple[Coordinate, Coordinate]], Field(min_length=3)]]


def read_blanked_polygons(metadata: Mapping[str, str]) -> Sequence[Points]:
    """Return the polygons of the `PrivacyTag` in a container's `metadata`, if it has one."""
    for key in ("comment", "COMMENT"):
        with suppress(ValidationError):
            return PrivacyTag.model_validate_json(metadata.get(key, "")).stillwatch_privacy
    return []
