"""Loading and validation of a camera's model directory."""

from dataclasses import dataclass
from pathlib import Path

from stillwatch.errors import StillwatchError
from stillwatch.model.compilation_notice import register_compilation_notice
from stillwatch.model.manifest import MODEL_FORMAT, PRIVACY_MASK_FILENAME, REFERENCE_VIEWS_FILENAME, Manifest
from stillwatch.model.planes import decode_planes
from stillwatch.vision import probe
from stillwatch.vision.frame import Frame
from stillwatch.vision.kernel import UInt8Array
from stillwatch.vision.view.aspect_ratio import is_cropped
from stillwatch.vision.view.landmarks import THUMBNAIL_SIZE, mark_unknown_pixels

register_compilation_notice()


@dataclass(frozen=True)
class Model:
    """Output of `fit` for one camera: the manifest, and the contents of the other files by name."""

    manifest: Manifest
    files: dict[str, bytes]

    @property
    def references(self) -> list[UInt8Array]:
        """Reference views as uint8 luma of `THUMBNAIL_SIZE`, with pixels under privacy masks marked as unknown."""
        height = THUMBNAIL_SIZE[1]
        privacy_mask = None
        if PRIVACY_MASK_FILENAME in self.files:
            privacy_mask = decode_planes(self.files[PRIVACY_MASK_FILENAME], height)[0]
        images = decode_planes(self.files[REFERENCE_VIEWS_FILENAME], height)
        return [mark_unknown_pixels(image, privacy_mask) for image in images]

    def check_aspect_ratio(self, frame: Frame, source: str) -> None:
        """Raise `StillwatchError` if `frame` is a different crop of the fitted view. Non-square pixels are accepted."""
        if is_cropped(frame, self.references, self.manifest.picture):
            width, height = frame.size
            fitted_width, fitted_height = self.manifest.picture
            raise StillwatchError(
                f"{source} is {width}x{height}, and is another crop of the view than the model's "
                f"{fitted_width}x{fitted_height}. Use a stream that shows the same view, or fit a model on this one."
            )


def load_model(directory: Path) -> Model:
    """Return the model in `directory`.

    Raise `StillwatchError` if it is corrupt, or if its probe features differ from those that this version computes.
    """
    manifest, files = MODEL_FORMAT.read(directory)
    for name, computed_features in manifest.measure_probes().items():
        if not probe.is_within_tolerance(manifest.probes.get(name, []), computed_features):
            raise StillwatchError(
                f"The model in {directory} was fitted on other {name} features than this stillwatch computes. "
                "Fit it again with the same version as runs here."
            )
    return Model(manifest, files)
