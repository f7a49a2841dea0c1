"""Access to the optional research footage, and evaluation of models on it."""

import os
from pathlib import Path

import pytest

from stillwatch.model.loader import load_model
from stillwatch.model.runner import Runner
from stillwatch.video.files import open_clip
from stillwatch.vision.settings import WatchSettings
from stillwatch_trainer.evaluation.evaluate import EvaluationResults, collect_replay_output, get_sidecar_path
from stillwatch_trainer.evaluation.labels import read_labels
from stillwatch_trainer.fit import fit_model

ROOT = Path(os.environ.get("STILLWATCH_FOOTAGE", Path(__file__).parents[3] / "shared" / "footage"))
needs_footage = pytest.mark.skipif(not ROOT.is_dir(), reason="no research footage; set STILLWATCH_FOOTAGE")


def list_clips(scene, split):
    return sorted((ROOT / scene / split).glob("*.mp4"))


class ModelCache:
    """Cache of fitted models, keyed by scene and dataset split."""

    def __init__(self, directory):
        self._directory = directory

    def get_directory(self, scene, split="train"):
        model_directory = self._directory / f"{scene}-{split}"
        if not model_directory.exists():
            fit_model(list_clips(scene, split), model_directory)
        return model_directory

    def __call__(self, scene, split="train"):
        return load_model(self.get_directory(scene, split))


def run_pipeline(model, decoded_frames, **settings):
    return collect_replay_output(Runner(model, WatchSettings(**settings)), decoded_frames, "the clip")


def evaluate_model(model, paths, transform=iter, **settings):
    """Return the results of `model` on the labelled clips at `paths`. `transform` maps each clip's frame iterator."""
    results = EvaluationResults()
    for path in paths:
        output = run_pipeline(model, transform(open_clip(path)), **settings)
        results.add_clip(output, read_labels(get_sidecar_path(path, ".events.csv")))
    return results


def take_every_third_frame(decoded_frames):
    return (frame for frame in decoded_frames if frame.number % 3 == 0)
