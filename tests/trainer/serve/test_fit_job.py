"""The Fit button's choice of directories and recordings, with stubs for the `record` and `fit` commands."""

from pathlib import Path

import pytest

from stillwatch.config.site import load_site
from stillwatch.errors import StillwatchError
from stillwatch_trainer.serve.fit_job import MAX_RECORDING_COUNT, FitJob, select_model_name
from tests.helpers.brokers import wait_until
from tests.helpers.commands import write_site


def write_cameras(directory, **models):
    cameras = {name: {"source": "clip.mp4", "model": model} for name, model in models.items()}
    return write_site(directory, "mqtt://localhost", **cameras)


@pytest.mark.parametrize(
    ("models", "directories", "expected_name"),
    [
        ({"yard": None}, [], "yard"),
        ({"detector": None}, [], "detector-2"),
        ({"drive": "models/yard"}, ["models/yard", "footage/yard"], "yard"),
        ({"yard": None, "drive": "models/yard"}, ["models/yard", "footage/yard"], "yard-2"),
        ({"yard": "models/yard", "drive": "models/yard"}, ["models/yard", "footage/yard"], "yard-2"),
        ({"yard": "models/yard"}, ["models/yard"], "yard-2"),
    ],
    ids=["new", "reserved", "renamed", "name reused", "shared", "fitted elsewhere"],
)
def test_fit_replaces_only_its_own_model(tmp_path, models, directories, expected_name):
    for name in directories:
        (tmp_path / name).mkdir(parents=True)
    assert (
        select_model_name(load_site(write_cameras(tmp_path, **models)), next(iter(models)), tmp_path) == expected_name
    )


@pytest.mark.parametrize(
    ("should_discard_footage", "does_fit_fail", "expected_old_count"),
    [(False, False, MAX_RECORDING_COUNT - 1), (True, False, 0), (True, True, MAX_RECORDING_COUNT)],
)
def test_old_recordings_are_deleted_only_after_success(
    tmp_path, should_discard_footage, does_fit_fail, expected_old_count
):
    footage_directory = tmp_path / "footage/yard"
    footage_directory.mkdir(parents=True)
    (tmp_path / "models/yard").mkdir(parents=True)
    old_clips = [footage_directory / f"2020010{day}-120000.mkv" for day in range(1, MAX_RECORDING_COUNT + 1)]
    for path in (*old_clips, footage_directory / ".pending.mkv"):
        path.touch()
    fitted_clips = []
    changes = []

    class StubbedFitJob(FitJob):
        def _run_module(self, _module, command, *arguments, **_):
            if command == "record":
                Path(arguments[-2].removeprefix("--out=")).touch(exist_ok=False)
            elif does_fit_fail:
                raise StillwatchError("Too short.")
            fitted_clips.extend(argument for argument in arguments if isinstance(argument, Path))
            return []

    job = StubbedFitJob(write_cameras(tmp_path, yard="models/yard"), "yard", 1, should_discard_footage, changes.extend)
    wait_until(lambda: not job.is_running)
    clips = sorted(footage_directory.iterdir())
    assert clips[:expected_old_count] == old_clips[MAX_RECORDING_COUNT - expected_old_count :]
    if does_fit_fail:
        assert (job.progress["message"], clips, changes) == ("Too short.", old_clips, [])
    else:
        assert fitted_clips == clips
        assert len(clips) == expected_old_count + 1
        assert [change.value for change in changes] == ["models/yard"]
