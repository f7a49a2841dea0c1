"""The record of which privacy masks a snapshot or a clip has, by which a later mask withholds it."""

import json
from collections.abc import Mapping

from stillwatch.config.site import Camera


def encode_masks(camera: Camera) -> str:
    """Return the JSON of the privacy polygons of `camera`, and of the rotation to which they refer."""
    return json.dumps({"rotate": camera.rotate, "privacy": camera.privacy})


def has_current_masks(encoded_masks: str, camera_name: str, cameras: Mapping[str, Camera]) -> bool:
    """Return True if media recorded with `encoded_masks` hides all that the camera's current masks hide.

    A `camera_name` that is not in `cameras` may have been renamed, so the masks of every camera apply to it.
    """
    recorded_masks = json.loads(encoded_masks)
    candidates = [cameras[camera_name]] if camera_name in cameras else cameras.values()
    return all(
        camera.rotate == recorded_masks["rotate"] and [list(point) for point in polygon] in recorded_masks["privacy"]
        for camera in candidates
        for polygon in camera.privacy
    )
