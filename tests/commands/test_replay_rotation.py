import io
import json

import numpy as np

from stillwatch.commands.pipeline_options import load_pipeline_options
from stillwatch.commands.replay import ReplayOutputs, replay_clip
from stillwatch.video.files import open_clip
from tests.helpers.clips import transcode
from tests.helpers.commands import write_site


def test_replay_applies_the_camera_rotation(square_directory, tmp_path):
    rotated_clip = transcode(
        square_directory / "escape.mp4",
        tmp_path / "side.mp4",
        transform=np.rot90,
        frame_filter=lambda index: index < 35,
    )
    site = write_site(
        tmp_path, "mqtt://a", yard={"source": rotated_clip, "rotate": 90, "model": square_directory / "model"}
    )
    stdout = io.StringIO()
    replay_clip(
        rotated_clip,
        fps=None,
        options=load_pipeline_options(model=None, detector=None, site=site, camera=None),
        camera_name="yard",
        site=None,
        outputs=ReplayOutputs(video=tmp_path / "out.mp4"),
        stdout=stdout,
    )
    assert "anomaly" in [json.loads(line)["kind"] for line in stdout.getvalue().splitlines()]
    assert next(iter(open_clip(tmp_path / "out.mp4"))).frame.size == (480, 360)
