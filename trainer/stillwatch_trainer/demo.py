"""`make demo`: fits a model or converts a detector, runs the daemon on an embedded broker, and prints events."""

import json
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from stillwatch.commands.console import make_app, run_app
from stillwatch.commands.pipeline_options import load_pipeline_options
from stillwatch.commands.replay import ReplayOutputs, replay_clip
from stillwatch.errors import StillwatchError
from stillwatch.model.manifest import REPORT_FILENAME
from stillwatch.video.files import open_clip
from stillwatch_trainer.detector.convert import convert_detector
from stillwatch_trainer.fit import fit_model
from stillwatch_trainer.loopback import Subscriber, run_embedded_broker
from stillwatch_trainer.pages.descriptions import describe_event
from stillwatch_trainer.synthetic.crowds import create_escaping_crowd, create_milling_crowd
from stillwatch_trainer.synthetic.scene import Scene

log = logging.getLogger("stillwatch.demo")
app = make_app("Demonstrates stillwatch, with no camera and no broker.")


@app.command()
def run_demo(
    train: Annotated[str, typer.Option(help="Ordinary footage to fit on. Without it, a detector is used.")] = "",
    video: Annotated[str, typer.Option(help="Footage to analyse; a synthetic scene by default.")] = "",
    output_directory: Annotated[Path, typer.Option("--out", help="The directory to write.")] = Path("out/demo"),
) -> None:
    """Demonstrate stillwatch, with no camera and no broker."""
    if train and not video:
        raise StillwatchError("Give a clip to watch too: make demo TRAIN=ordinary.mp4 VIDEO=other.mp4")
    training_clip = Path(train).expanduser() if train else None
    if video:
        demo_clip = Path(video).expanduser()
        open_clip(demo_clip)  # Reject an unreadable clip before the fit, which is slow.
    else:
        log.info("Rendering a synthetic square: 40 s of people walking, and a clip in which they run off after 6 s.")
        training_clip = Scene(40, create_milling_crowd(6, 40, seed=1)).save(output_directory / "ordinary.mp4")
        demo_clip = Scene(13, create_escaping_crowd(6, 6, seed=2)).save(output_directory / "escape.mp4")

    model_directory = None
    detector_directory = None
    if training_clip:
        model_directory = output_directory / "model"
        fit_model([training_clip], model_directory)
    else:
        detector_directory = output_directory / "detector"
        if not detector_directory.exists():
            convert_detector(None, detector_directory)

    annotated_path = output_directory / "annotated.mp4"
    with Path(os.devnull).open("w") as null_output:
        replay_clip(
            demo_clip,
            fps=None,
            options=load_pipeline_options(model_directory, detector_directory, None, None),
            camera_name="demo",
            site=None,
            outputs=ReplayOutputs(video=annotated_path),
            stdout=null_output,
        )
    log.info("The daemon now plays %s in real time. A subscriber receives:", demo_clip)
    _run_daemon(demo_clip, model_directory, detector_directory)
    report_note = f", and the report is {model_directory / REPORT_FILENAME}" if model_directory else ""
    log.info("The annotated video is %s%s.", annotated_path, report_note)


def _print_event(_topic: str, payload: str) -> None:
    """Print the event in `payload` with its time in the video, if its phase is `start`."""
    event = json.loads(payload)
    if event["phase"] == "start":
        description = describe_event(event["kind"], event["zones"], event["detail"])
        print(f"{event['raised_s']:6.1f} s  {description}", flush=True)


def _run_daemon(clip: Path, model_directory: Path | None, detector_directory: Path | None) -> None:
    """Run the daemon until `clip` ends, and print the events that it publishes."""
    with (
        run_embedded_broker() as port,
        Subscriber(port, _print_event, "stillwatch/+/+/events") as subscriber,
        tempfile.TemporaryDirectory() as state_directory,
    ):
        camera = {"source": str(clip.absolute()), "model": str(model_directory.absolute()) if model_directory else None}
        site = {
            "device": "demo",
            "detector": str(detector_directory.absolute()) if detector_directory else None,
            "mqtt": {"url": f"mqtt://127.0.0.1:{port}", "protocol": "3.1.1"},
            "cameras": {"square": camera},
        }
        site_path = Path(state_directory, "site.yaml")
        site_path.write_text(json.dumps(site, ensure_ascii=False), "utf-8")
        command = [sys.executable, "-m", "stillwatch", "run", "--site", str(site_path)]
        environment = {**os.environ, "STATE_DIRECTORY": state_directory}
        daemon = subprocess.run(command, env=environment, capture_output=True, text=True)
        if daemon.returncode:
            raise StillwatchError(daemon.stderr.strip().rpartition("\n")[2].removeprefix("error: "))
        subscriber.wait_for_delivery()


if __name__ == "__main__":
    run_app(app)
