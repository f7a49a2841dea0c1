import os

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import settings

from stillwatch_trainer.fit import fit_model
from stillwatch_trainer.synthetic.crowds import create_escaping_crowd, create_milling_crowd
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers import footage
from tests.helpers.brokers import TestBroker
from tests.helpers.cameras import RtspServer, transcode_for_streaming

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def square_directory(tmp_path_factory):
    """Directory with a synthetic square's `ordinary.mp4`, its `model`, and `escape.mp4`, with an escape at 2 s."""
    directory = tmp_path_factory.mktemp("square")
    training_clip = Scene(30, create_milling_crowd(6, 30, seed=1)).save(directory / "ordinary.mp4")
    fit_model([training_clip], directory / "model")
    Scene(5, create_escaping_crowd(6, 2, seed=2)).save(directory / "escape.mp4")
    return directory


@pytest.fixture(scope="session")
def real_models(tmp_path_factory):
    """Cache of the real scenes' models, each fitted on first use."""
    return footage.ModelCache(tmp_path_factory.mktemp("real"))


@pytest.fixture
def broker(tmp_path):
    with TestBroker(tmp_path) as running_broker:
        yield running_broker


@pytest.fixture(scope="session")
def loop_clip(square_directory):
    """Clip for a test camera to loop: a crowd enters a square and escapes at 5 s. The square is empty at 12 s."""
    source_clip = Scene(12, create_escaping_crowd(6, 5, seed=2)).save(square_directory / "drawn.mp4")
    return transcode_for_streaming(source_clip, square_directory / "loop.mp4")


@pytest.fixture
def rtsp_server(tmp_path):
    with RtspServer(tmp_path) as server:
        yield server
