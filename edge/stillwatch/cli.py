"""The `stillwatch` command. Subcommands import their dependencies lazily, so that --help is fast."""

import sys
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

app = make_app("Watches fixed cameras and reports events.")
app.callback()(declare_common_options)
ClipArgument = Annotated[Path, typer.Argument(metavar="CLIP", help="A video file, or a directory of numbered images.")]
RequiredSiteOption = Annotated[Path, typer.Option(metavar="FILE", help="The site file.")]


@app.command("replay")
def run_replay_command(
    clip: ClipArgument,
    model: ModelOption = None,
    detector: DetectorOption = None,
    scores: Annotated[Path | None, typer.Option(metavar="CSV", help="Write each frame's anomaly score.")] = None,
    tracks: Annotated[Path | None, typer.Option(metavar="MOT", help="Write people's boxes.")] = None,
    video: Annotated[Path | None, typer.Option(metavar="MP4", help="Write an annotated video.")] = None,
    mqtt: Annotated[str | None, typer.Option(metavar="URL", help="Also publish events to this broker.")] = None,
    site: SiteOption = None,
    camera: CameraOption = None,
    fps: FpsOption = None,
) -> None:
    """Analyse a clip with a detector, a model or both, and print its events as JSON Lines."""
    from stillwatch.commands.pipeline_options import load_pipeline_options
    from stillwatch.commands.replay import ReplayOutputs, replay_clip
    from stillwatch.config.site import select_camera

    options = load_pipeline_options(model, detector, site, camera)
    if selection := select_camera(site, camera):
        site_settings, camera_name = selection
    else:
        site_settings = None
        camera_name = model.resolve().name if model else clip.stem
    replay_clip(
        clip,
        fps=fps,
        options=options,
        camera_name=camera_name,
        site=site_settings,
        outputs=ReplayOutputs(scores=scores, tracks=tracks, video=video, mqtt=mqtt),
        stdout=sys.stdout,
    )


@app.command("run")
def run_daemon_command(site: RequiredSiteOption) -> None:
    """Watch the site's cameras, and publish over MQTT. SIGHUP reloads the site file and the models."""
    from stillwatch.commands.signals import install_sighup_handler, install_stop_handlers

    # The imports take seconds, during which a SIGHUP must not terminate the process.
    reload_requests = install_sighup_handler()
    from stillwatch.daemon import device

    device.run_daemon(site, install_stop_handlers(), reload_requests)


@app.command("check")
def run_check_command(
    site: RequiredSiteOption,
    is_offline: Annotated[
        bool, typer.Option("--offline", help="Check only the files, and compile the kernels.")
    ] = False,
) -> None:
    """Check the site file, each model, each camera and the broker, and report what to fix."""
    from stillwatch.commands.check import check_site
    from stillwatch.config.site import load_site

    check_site(load_site(site), print, is_offline)


@app.command("record")
def run_record_command(
    site: RequiredSiteOption,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .mp4, .mkv or .mov to write.")],
    camera: CameraOption = None,
    minutes: Annotated[float, typer.Option(metavar="N", help="Duration in minutes.")] = 10,
    is_motion_only: Annotated[
        bool, typer.Option("--active", help="Record only motion, and samples of the static scene.")
    ] = False,
    is_view_confirmed: Annotated[
        bool, typer.Option("--confirm-view", help="The privacy masks are correct for the current view.")
    ] = False,
    privacy_digest: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Record training footage, with privacy masks blanked."""
    from stillwatch.commands.record import hash_privacy_masks, record_camera
    from stillwatch.config.site import select_camera
    from stillwatch.errors import StillwatchError

    selection = select_camera(site, camera)
    assert selection
    site_settings, camera_name = selection
    camera_settings = site_settings.cameras[camera_name]
    # `make record` and `make refit` pass the digest of the workstation's site file.
    if privacy_digest not in (None, hash_privacy_masks(camera_settings)):
        raise StillwatchError("The privacy masks or rotation on the device are not the site file's. Run make deploy.")
    record_camera(
        camera_name,
        camera_settings,
        output_path=out,
        minutes=minutes,
        is_motion_only=is_motion_only,
        device=site_settings.device,
        is_view_confirmed=is_view_confirmed,
    )


@app.command("confirm-view")
def run_confirm_view_command(site: RequiredSiteOption, camera: CameraOption = None) -> None:
    """Notify the running daemon that a camera was moved on purpose, and that its zones and masks are correct."""
    from stillwatch.commands.confirm_view import confirm_view
    from stillwatch.config.site import select_camera

    selection = select_camera(site, camera)
    assert selection
    print(confirm_view(*selection))


@app.command("verdicts")
def run_verdicts_command(site: RequiredSiteOption, camera: CameraOption = None) -> None:
    """Print a camera's verdicts as JSON, for `stillwatch-trainer fit --verdicts`."""
    from stillwatch.commands.verdicts import print_verdicts

    print_verdicts(site, camera)


@app.command("bench")
def run_bench_command(
    clip: ClipArgument,
    model: ModelOption = None,
    detector: DetectorOption = None,
    site: SiteOption = None,
    camera: CameraOption = None,
    fps: FpsOption = None,
) -> None:
    """Estimate how many cameras like this clip's the machine can process."""
    from stillwatch.commands.bench import run_benchmark
    from stillwatch.commands.pipeline_options import load_pipeline_options

    print(run_benchmark(clip, fps, load_pipeline_options(model, detector, site, camera)))


def main() -> None:
    """Run the `stillwatch` command."""
    run_app(app)
