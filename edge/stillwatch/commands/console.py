"""Console output, common options and one-line error reporting for `stillwatch` and `stillwatch-trainer`."""

import gc
import io
import logging
import os
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

log = logging.getLogger("stillwatch")

ModelOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Model directory written by `stillwatch-trainer fit`.")
]
DetectorOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Directory written by `stillwatch-trainer detector`.")
]
FpsOption = Annotated[
    float | None, typer.Option(metavar="N", help="Frame rate of input whose own is missing or wrong.")
]
SiteOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Site file with the camera's settings.")]
CameraOption = Annotated[str | None, typer.Option(metavar="NAME", help="Which of the site's cameras this is.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print("stillwatch", version("stillwatch"))
        raise typer.Exit


def declare_common_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")] = False,
) -> None:
    """Declare the options that precede a subcommand."""


def make_app(description: str) -> typer.Typer:
    """Return a Typer application with plain-text output and `description` as its help."""
    # Typer's own tracebacks can print local variables, including passwords.
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


class _StderrHandler(logging.Handler):
    """Log handler that looks up `sys.stderr` for each record, so that a progress bar can redirect it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # A log write that fails on a full disk must not stop a camera.
        with suppress(OSError):
            print(prefix + self.format(record), file=sys.stderr, flush=True)


def run_app(app: typer.Typer) -> None:
    """Run `app`, and convert a `StillwatchError` or `OSError` to a one-line message and exit status 1."""
    # The matrices here are small, and BLAS worker threads would only busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A small file can decompress to gigabytes. OpenCV reads this limit on import and checks image headers against it.
    # It is the square of `MAX_SIDE_PX`, whose module cannot be imported without OpenCV.
    os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(2**26))
    # Importing Numba allocates a million long-lived objects, which the default threshold would rescan repeatedly.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Escape characters in camera names that the terminal's encoding lacks, as stderr already does.
        sys.stdout.reconfigure(errors="backslashreplace")
    log.addHandler(_StderrHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app()
    except Exception as error:
        from stillwatch.errors import StillwatchError, format_error

        if not isinstance(error, StillwatchError | OSError):
            raise
        log.error("%s", format_error(error))
        sys.exit(1)
