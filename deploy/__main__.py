"""Entry point of `python -m deploy ACTION`, which reads make's variables from the environment.

The exit status is 1 if a device failed or was rejected, 2 if one was unreachable, and 3 if both occurred.
"""

# pyinfra monkey-patches the standard library for gevent, so it must be imported first.
import pyinfra  # noqa: F401  # isort: skip

import logging
import os
from functools import partial

import typer
from gevent.pool import Pool

from deploy.actions import ACTIONS, Variables
from deploy.fleet import Target, load_targets
from deploy.remote import UnreachableError
from stillwatch.commands.console import make_app, run_app
from stillwatch.errors import StillwatchError, format_error

MAKE_VARIABLES = (
    "HOST",
    "SITE",
    "FLEET",
    "SSH_KEY",
    "SUDO_PASSWORD_FILE",
    "FORCE",
    "CAMERA",
    "MINUTES",
    "ACTIVE",
    "OUT",
    "CONFIRM_VIEW",
)
MAX_CONCURRENT_DEVICES = 16
"""Maximum number of devices processed concurrently. The workstation's uplink limits any further gain."""
EXIT_FAILED = 1
"""Exit status bit for a device on which the action failed."""
EXIT_UNREACHABLE = 2
"""Exit status bit for an unreachable device."""
app = make_app("Install and maintain stillwatch on devices.")


def _run_action(action: str, variables: Variables, target: Target) -> int:
    """Run `action` on `target`, print the result, and return 0 or an exit status bit."""
    try:
        print(f"{target.host}: {ACTIONS[action](target, variables)}", flush=True)
        return 0
    except (StillwatchError, OSError) as error:
        is_unreachable = isinstance(error, UnreachableError)
        print(f"{target.host}: {'UNREACHABLE' if is_unreachable else 'FAILED'}. {format_error(error)}", flush=True)
        return EXIT_UNREACHABLE if is_unreachable else EXIT_FAILED


@app.command()
def main(action: str) -> None:
    """Run ACTION on every device that HOST or FLEET specifies."""
    for logger_name in ("pyinfra", "paramiko"):
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)
    variables = {name: os.environ[name] for name in MAKE_VARIABLES if os.environ.get(name)}
    status_bits = Pool(MAX_CONCURRENT_DEVICES).map(partial(_run_action, action, variables), load_targets(variables))
    raise typer.Exit(sum(set(status_bits)))


run_app(app)
