import subprocess
import sys

PRINT_LATE_SIGNATURES_SCRIPT = """
import gc, sys
from pathlib import Path
from numba.core.dispatcher import Dispatcher
from stillwatch.model.loader import load_model
from stillwatch.model.runner import Runner
from stillwatch.vision.settings import WatchSettings
from stillwatch_trainer.synthetic.crowds import create_escaping_crowd
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.clips import render_frames
from tests.helpers.scripts import make_abandoned_bag_actors

def get_loaded_signatures():
    kernels = [value for value in gc.get_objects() if isinstance(value, Dispatcher)]
    return {(kernel.__name__, str(signature)) for kernel in kernels for signature in kernel.signatures}

zones = {"all": {"points": [[0, 0], [1, 0], [1, 1]], "allowed": "up"}}
runner = Runner(load_model(Path(sys.argv[1])), WatchSettings(zones=zones))
runner.warm_up()
warm_up_signatures = get_loaded_signatures()
scene = Scene(18, create_escaping_crowd(8, 14, seed=2) + make_abandoned_bag_actors(0, 18))
list(runner.iter_steps(render_frames(scene), "the scene"))
print(get_loaded_signatures() - warm_up_signatures)
"""


def test_no_kernel_is_loaded_after_the_warm_up(square_directory):
    command = [sys.executable, "-c", PRINT_LATE_SIGNATURES_SCRIPT, square_directory / "model"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.strip() == "set()", result.stdout + result.stderr
