"""Generator of `report.html`, which summarises a fit and plots the fitted model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from stillwatch.model.manifest import Manifest
from stillwatch.vision.geometry import Points, Region
from stillwatch.vision.kernel import Array, UInt8Array
from stillwatch_trainer.behaviour.segments import TrackedClip
from stillwatch_trainer.pages import figures
from stillwatch_trainer.pages.render import encode_jpeg_uri, render_template
from stillwatch_trainer.people.samples import Sample

RECOMMENDED_FOOTAGE_S = 600.0
"""Duration of training footage below which the page advises recording more."""


@dataclass
class FitDiagnostics:
    """Data from a fit that the report shows and the model does not store."""

    image: UInt8Array = field(default_factory=lambda: np.zeros((1, 1, 3), np.uint8))
    scores: Array | None = None
    tracks: Sequence[TrackedClip] = ()
    samples: tuple[Sequence[Sample], Sequence[Sample]] = ((), ())
    """Positive and negative samples of the person classifier."""
    has_detector: bool = False
    """True if the camera will run with a detector."""
    verdict_outcomes: list[str] = field(default_factory=list)
    """Lines that say what the verdicts and labels changed."""


def render_report_page(
    name: str, manifest: Manifest, diagnostics: FitDiagnostics, private_polygons: Sequence[Points]
) -> str:
    """Return the report's HTML for the model `name`. Samples that intersect `private_polygons` are omitted."""
    image = diagnostics.image
    plots: dict[str, str] = {}
    if manifest.crowd and diagnostics.scores is not None:
        plots["motion"] = figures.plot_motion(image, manifest.crowd)
        plots["scores"] = figures.plot_anomaly_scores(diagnostics.scores)
    if manifest.people and manifest.behaviour:
        plots["velocity"] = figures.plot_velocity_map(image, manifest.people, manifest.behaviour)
        plots["sizes"] = figures.plot_person_sizes(image, manifest.people, diagnostics.tracks)
        plots["classes"] = figures.plot_trajectory_classes(manifest.behaviour)
    private_region = Region(private_polygons)
    positive_uris, negative_uris = (
        [encode_jpeg_uri(crop) for box, crop in samples if not private_region.intersects_box(box)]
        for samples in diagnostics.samples
    )
    if private_polygons:
        # Negative samples may contain people who were cropped from a masked region and pasted elsewhere.
        negative_uris = []
    return render_template(
        "pages/report.html",
        name=name,
        manifest=manifest,
        is_footage_short=manifest.footage_s < RECOMMENDED_FOOTAGE_S,
        has_detector=diagnostics.has_detector,
        verdict_outcomes=diagnostics.verdict_outcomes,
        plots=plots,
        positive_uris=positive_uris,
        negative_uris=negative_uris,
    )
