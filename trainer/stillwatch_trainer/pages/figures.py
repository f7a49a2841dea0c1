"""Plots for the report, each returned as a data URI."""

import io
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, Rectangle

from stillwatch.vision.behaviour.classes import BehaviourModel
from stillwatch.vision.crowd.anomaly import CrowdModel
from stillwatch.vision.crowd.excess import REASONS
from stillwatch.vision.kernel import Array, UInt8Array
from stillwatch.vision.tracking.people import PeopleModel
from stillwatch.vision.tracking.track import Track
from stillwatch_trainer.behaviour.segments import TrackedClip
from stillwatch_trainer.crowd.fitter import CHUNK_S
from stillwatch_trainer.pages.render import encode_data_uri

FIGURE_SIZE_INCHES = (4.6, 3.5)
"""Width and height of a figure, small enough that its text is legible on a phone."""
DPI = 130
MAX_POINT_COUNT = 600
"""Maximum number of points in a series, which is about one for each pixel of the figure's width."""
CYAN = "#00e5ff"
YELLOW = "#ffd400"


def _create_chart_axes() -> Axes:
    margin = 0.14  # Fraction of the figure reserved for the axis labels.
    return Figure(FIGURE_SIZE_INCHES, DPI).add_axes((margin, margin, 0.97 - margin, 0.97 - margin))


def _create_image_axes(image: UInt8Array, size: tuple[int, int]) -> Axes:
    """Return axes over the dimmed BGR `image`, in pixel coordinates of a frame whose width and height are `size`."""
    width_inches = FIGURE_SIZE_INCHES[0]
    height_inches = width_inches * min(len(image) / image.shape[1], 2)
    axes = Figure((width_inches, height_inches), DPI).add_axes((0, 0, 1, 1))
    axes.imshow(image[..., ::-1] // 4 * 3, extent=(0, size[0], size[1], 0), aspect="auto")
    axes.set_axis_off()
    axes.autoscale(False)
    return axes


def _encode_figure(axes: Axes, image_format: str) -> str:
    assert isinstance(axes.figure, Figure)
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format=image_format)
    return encode_data_uri(f"image/{image_format}", buffer.getvalue())


def plot_motion(image: UInt8Array, crowd: CrowdModel) -> str:
    """Plot the baseline speed map and direction histogram of `crowd` over `image`."""
    width, height = crowd.motion.size
    axes = _create_image_axes(image, crowd.motion.size)
    speed = np.array(crowd.baseline.speed) / width * 100
    axes.imshow(speed, "plasma", alpha=0.4, extent=(0, width, height, 0), aspect="auto", interpolation="bilinear")
    if np.ptp(speed) > 0.01:
        x = np.linspace(0, width, speed.shape[1])
        y = np.linspace(0, height, len(speed))
        contours = axes.contour(x, y, speed, levels=4, colors="white", linewidths=0.8)
        axes.clabel(contours, fmt="%g%%")
    for bin_index, fraction in enumerate(crowd.baseline.shares):
        vector = 0.25 * height * fraction**0.5 * np.exp(2j * np.pi * bin_index / crowd.motion.bins)
        axes.arrow(width / 2, height / 2, vector.real, vector.imag, color=CYAN, width=height / 200)
    return _encode_figure(axes, "jpeg")


def plot_velocity_map(image: UInt8Array, people: PeopleModel, behaviour: BehaviourModel) -> str:
    """Plot ellipses over `image` whose axes are the horizontal and vertical walking speeds at their centers."""
    axes = _create_image_axes(image, people.size)
    x_speeds = behaviour.velocity.across
    y_speeds = behaviour.velocity.down
    row_count = len(x_speeds)
    column_count = len(x_speeds[0])
    for row in range(1, row_count, 2):
        for column in range(1, column_count, 3):
            x = (column + 0.5) / column_count * people.size[0]
            y = (row + 0.5) / row_count * people.size[1]
            if people.perspective.predict_height(x, y) >= people.perspective.least:
                axes.add_patch(Ellipse((x, y), x_speeds[row][column], y_speeds[row][column], fill=False, color=CYAN))
    return _encode_figure(axes, "jpeg")


def plot_person_sizes(image: UInt8Array, people: PeopleModel, tracked_clips: Sequence[TrackedClip]) -> str:
    """Plot the trajectories in `tracked_clips` and a grid of predicted person boxes over `image`."""
    axes = _create_image_axes(image, people.size)
    perspective = people.perspective
    trajectories = defaultdict(list)
    for clip_index, tracked_clip in enumerate(tracked_clips):
        for _, frame_people in tracked_clip.frames[::2]:
            for person in frame_people:
                trajectories[clip_index, person.id].append((person.x, person.foot_y))
    axes.add_collection(LineCollection(list(trajectories.values()), colors=CYAN, linewidths=0.7, alpha=0.7))
    for row, y in enumerate(np.linspace(0.2, 0.97, 5) * people.size[1]):
        for x in (np.array([0.1, 0.42, 0.74]) + 0.16 * (row % 2)) * people.size[0]:
            if (height := perspective.predict_height(float(x), float(y))) >= perspective.least:
                left, top, right, _ = Track(0, x, y, height, aspect=perspective.aspect).box
                axes.add_patch(Rectangle((left, top), right - left, height, fill=False, color=YELLOW))
    return _encode_figure(axes, "jpeg")


def plot_anomaly_scores(peak_scores: Array) -> str:
    """Plot `peak_scores`, of shape (chunk count, len(REASONS)), against time, with the threshold."""
    axes = _create_chart_axes()
    start_indices = np.arange(0, len(peak_scores), len(peak_scores) // MAX_POINT_COUNT + 1)
    for reason, series in zip(REASONS, np.maximum.reduceat(peak_scores, start_indices).T, strict=True):
        axes.plot(start_indices * CHUNK_S, series, label=reason)
    axes.axhline(1, color="#c62828", linestyle="--", label="threshold")
    axes.set(xlabel="seconds of training footage", ylabel="anomaly score", ylim=(0, max(1.5, 1.05 * peak_scores.max())))
    axes.legend(ncols=3, loc="upper center", columnspacing=1)
    return _encode_figure(axes, "png")


def plot_trajectory_classes(behaviour: BehaviourModel) -> str:
    """Plot each class's 2-sigma ellipse in the two PCA components along which the class means vary most."""
    axes = _create_chart_axes()
    gaussians = {"walking": behaviour.normal, **{str(name): gaussian for name, gaussian in behaviour.classes.items()}}
    components = np.sort(np.argsort(np.std([gaussian.mean for gaussian in gaussians.values()], axis=0))[-2:])
    unit_circle = np.exp(1j * np.linspace(0, 2 * np.pi, 60))
    for name, gaussian in gaussians.items():
        cholesky_factor = np.linalg.cholesky(np.array(gaussian.covariance)[np.ix_(components, components)])
        ellipse = np.array(gaussian.mean)[components, None] + 2 * cholesky_factor @ [unit_circle.real, unit_circle.imag]
        axes.fill(*ellipse, alpha=0.35, label=name)
    axes.set(xlabel=f"component {components[0] + 1}", ylabel=f"component {components[1] + 1}")
    axes.margins(y=0.35)
    axes.legend(ncols=3, loc="upper center", fontsize=8.5, columnspacing=0.7, handlelength=1)
    return _encode_figure(axes, "png")
