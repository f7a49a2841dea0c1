from contextlib import closing

import pytest

from tests.helpers.web_app import SampleHistory


@pytest.fixture
def history(tmp_path):
    with closing(SampleHistory(tmp_path / "history")) as sample_history:
        yield sample_history
