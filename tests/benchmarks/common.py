"""Shared benchmark code: the model cache, the process pool, table output and section selection."""

import logging
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

from rich.box import MARKDOWN
from rich.console import Console
from rich.table import Table

from stillwatch.model.detector import load_detector
from stillwatch.model.runner import Runner
from stillwatch.vision.settings import WatchSettings
from tests.benchmarks.timing import DecodingTimer
from tests.helpers import footage
from tests.helpers.detectors import get_default_detector, get_detector_directory
from tests.helpers.everyday import DelayedDetector, run_with_detector

SCENES = sorted(path.parent.name for path in footage.ROOT.glob("*/train"))
SECTIONS_WITHOUT_SCENE_MODELS = {
    "days",
    "scaling",
    "fitting",
    "history",
    "web",
    "live",
    "day",
    "cameras",
    "cameras_altered",
    "cameras_detr",
    "refitted",
    "objects",
    "sixteen",
    "tracks",
    "tracks_altered",
}
"""Sections that can run without first fitting a model for each of `SCENES`."""
SHORT_OBJECT_DELAY_SETTINGS = {"kinds": {"object_left": {"after_s": 5}}}
"""Settings with a short `object_left` delay, since the clips end soon after a bag is left."""


def get_model_cache():
    return footage.ModelCache(Path(os.environ["STILLWATCH_MODELS"]))


@cache
def load_default_detector():
    return load_detector(get_default_detector())


@cache
def load_named_detector(source):
    """Return the detector for a `source` such as "nanodet", with the kernels compiled."""
    detector = load_detector(get_detector_directory(source))
    Runner(None, WatchSettings(), detector=detector).warm_up()
    return detector


def measure_replay(source, frames, delay_s=0.0, **options):
    """Replay `frames` with the detector `source`, whose responses are delayed by `delay_s`.

    Return the replay output, the number of detector calls, and the CPU seconds excluding decoding.
    """
    detector = load_named_detector(source)
    delayed_detector = DelayedDetector(detector, delay_s)
    timed_frames = DecodingTimer(frames)
    initial_call_count = detector.call_count
    start_s = time.thread_time()
    output = run_with_detector(delayed_detector, delayed_detector.track_frame_times(timed_frames), **options)
    return output, detector.call_count - initial_call_count, time.thread_time() - start_s - timed_frames.cpu_s


def _disable_logging():
    logging.disable(logging.WARNING)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def map_in_parallel(function, jobs):
    """Return `function(job)` for each of `jobs`, computed in two processes."""
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), initializer=_disable_logging) as pool:
        return list(pool.map(function, jobs))


def _fit_scene_model(scene):
    get_model_cache().get_directory(scene)


def format_event_counts(metrics):
    """Return "detected/labelled, false positives" for the `EventMetrics` `metrics`."""
    return f"{metrics.detected_count}/{metrics.span_count}, {metrics.false_positive_count}"


def print_table(title, header, rows):
    table = Table(*header, box=MARKDOWN)
    for row in rows:
        table.add_row(*(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row))
    Console(width=200, markup=False).print(f"\n## {title}", table)


def run_sections(sections):
    """Call the functions of `sections`, a dict by name, that the command line names, or all if it names none.

    If STILLWATCH_MODELS is set, that directory caches the fitted models between runs.
    """
    selected_names = sys.argv[1:] or list(sections)
    if not SCENES or not set(selected_names) <= set(sections):
        sys.exit(f"Set STILLWATCH_FOOTAGE to the research footage, and ONLY to a subset of: {' '.join(sections)}")
    with tempfile.TemporaryDirectory() as directory:
        os.environ.setdefault("STILLWATCH_MODELS", directory)
        if set(selected_names) - SECTIONS_WITHOUT_SCENE_MODELS:
            map_in_parallel(_fit_scene_model, SCENES)
        for name in selected_names:
            sections[name]()
