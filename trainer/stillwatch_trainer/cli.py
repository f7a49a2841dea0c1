"""The `stillwatch-trainer` command. Subcommands import their dependencies lazily, to keep --help fast."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from stillwatch.commands.console import (
    CameraOption,
    DetectorOption,
    FpsOption,
    ModelOption,
    SiteOption,
    declare_common_options,
    make_app,
    run_app,
)

app = make_app("Fits a model to one fixed camera from ordinary footage.")
app.callback()(declare_common_options)
ClipsArgument = Annotated[
    list[Path], typer.Argument(metavar="CLIP...", help="Video files, or directories of numbered images.")
]


def require_extra(extra: str, *module_names: str) -> None:
    """Raise `StillwatchError`, naming the package's `extra`, if any of `module_names` is not installed."""
    from stillwatch.errors import StillwatchError

    if not all(map(find_spec, module_names)):
        raise StillwatchError(f"The {extra} extra is not installed. In a clone, run: pip install '.[{extra}]'")


@app.command("detector")
def run_detector_command(
    output_directory: Annotated[Path, typer.Option("--out", metavar="DIR", help="The detector directory to write.")],
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[SOURCE]",
            help="nanodet (the default), detr, a DETR's hub name or directory, "
            "or an ONNX file of NanoDet, YOLOX or DETR.",
        ),
    ] = None,
) -> None:
    """Convert a pretrained detector of people, vehicles and animals for the device."""
    require_extra("trainer", "onnx", "huggingface_hub", "safetensors")
    from stillwatch_trainer.detector.convert import convert_detector

    convert_detector(source, output_directory)


@app.command("fit")
def run_fit_command(
    clips: ClipsArgument,
    output_directory: Annotated[Path, typer.Option("--out", metavar="DIR", help="The model directory to write.")],
    labels: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="CSV", help="Event labels: the file that review saves, or one for each of the last clips."
        ),
    ] = None,
    verdicts_path: Annotated[
        Path | None,
        typer.Option(
            "--verdicts",
            metavar="JSON",
            help="The output of `stillwatch verdicts`. With --site, the default is the history on this machine.",
        ),
    ] = None,
    boxes: Annotated[
        list[Path] | None, typer.Option(metavar="MOT", help="Boxes of the people in a clip; once for each clip.")
    ] = None,
    detector: DetectorOption = None,
    site: SiteOption = None,
    camera: CameraOption = None,
    fps: FpsOption = None,
) -> None:
    """Fit a model to one camera, from footage in which nothing unusual happens."""
    require_extra("trainer", "sklearn", "skl2onnx", "jinja2", "matplotlib")
    from stillwatch.commands.verdicts import read_history_verdicts, read_verdicts_file
    from stillwatch.config.site import select_camera
    from stillwatch.errors import StillwatchError
    from stillwatch.model.detector import load_detector
    from stillwatch_trainer.fit import fit_model

    if boxes and detector:
        raise StillwatchError("--boxes and --detector both provide the positions of people. Give one of them.")
    settings = None
    has_site_detector = False
    verdicts = read_verdicts_file(verdicts_path) if verdicts_path else []
    if selection := select_camera(site, camera):
        site_config, camera_name = selection
        settings = site_config.cameras[camera_name]
        has_site_detector = bool(site_config.detector)
        if not verdicts_path:
            verdicts = read_history_verdicts(site_config, camera_name)
        if not boxes and not detector:
            detector = site_config.detector
    fit_model(
        clips,
        output_directory,
        fps,
        labels=labels or (),
        boxes=boxes or (),
        detector=load_detector(detector) if detector else None,
        settings=settings,
        verdicts=verdicts,
        has_site_detector=has_site_detector,
    )


@app.command("evaluate")
def run_evaluate_command(
    clips: ClipsArgument,
    model: ModelOption = None,
    detector: DetectorOption = None,
    site: SiteOption = None,
    camera: CameraOption = None,
    fps: FpsOption = None,
) -> None:
    """Score a model, a detector or both against the CLIP.events.csv and CLIP.boxes.txt beside each clip."""
    require_extra("trainer", "sklearn")
    from stillwatch.commands.pipeline_options import load_pipeline_options
    from stillwatch_trainer.evaluation.evaluate import evaluate_clips, format_report

    options = load_pipeline_options(model, detector, site, camera)
    print(format_report(evaluate_clips(clips, options, fps)))


@app.command("review")
def run_review_command(
    clips: ClipsArgument,
    output_directory: Annotated[Path, typer.Option("--out", metavar="DIR", help="The directory for labels.csv.")],
    model: ModelOption = None,
    detector: DetectorOption = None,
    site: SiteOption = None,
    camera: CameraOption = None,
    fps: FpsOption = None,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="The port; 0 selects a free one.")] = 0,
) -> None:
    """Show the clips' events in the History screen, to mark them right or false, and to add missed ones."""
    require_extra("trainer", "sklearn")
    from stillwatch.commands.pipeline_options import load_pipeline_options
    from stillwatch_trainer.review.server import serve_review

    options = load_pipeline_options(model, detector, site, camera)
    serve_review(clips, options, output_directory, fps, port)


@app.command("setup")
def run_setup_command(
    site: Annotated[Path, typer.Option(metavar="FILE", help="The site file to edit or create.")],
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="The port; 0 selects a free one.")] = 0,
) -> None:
    """Set up a site in the browser: its broker, its cameras, their zones, and their alerts."""
    require_extra("trainer", "flask", "waitress")
    from stillwatch_trainer.setup.server import serve_setup_page

    serve_setup_page(site, port)


@app.command("serve")
def run_serve_command(
    directory: Annotated[
        Path, typer.Argument(metavar="DIRECTORY", help="The directory of all settings, models and history.")
    ],
    host: Annotated[
        str, typer.Option(metavar="IP", envvar="STILLWATCH_HOST", help="The address to listen on; 0.0.0.0 is all.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", envvar="STILLWATCH_PORT", min=0, max=65535, help="The port; 0 is a free one.")
    ] = 8099,
    fit_minutes: Annotated[
        float,
        typer.Option(
            metavar="N", envvar="STILLWATCH_FIT_MINUTES", min=0.1, max=120, help="How long the Fit button records."
        ),
    ] = 10,
    username: Annotated[
        str | None,
        typer.Option("--user", metavar="NAME", help="If run as root, give DIRECTORY to this user and run as them."),
    ] = None,
) -> None:
    """Run the daemon and the whole web app, starting from an empty directory."""
    require_extra("trainer", "sklearn", "skl2onnx", "jinja2", "matplotlib", "onnx", "huggingface_hub", "ruamel")
    from stillwatch_trainer.serve.server import serve_directory

    serve_directory(directory, host, port, fit_minutes, username)


def main() -> None:
    """Run the `stillwatch-trainer` command."""
    run_app(app)
