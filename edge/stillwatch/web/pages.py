"""Navigation tabs and relative URLs, which every page of the app shares."""

from typing import NamedTuple

from flask import request


class Tab(NamedTuple):
    """Link in the navigation bar. `url` is relative to the app's root, and `icon` is an id in `static/icons.svg`."""

    title: str
    url: str
    icon: str


LIVE_TAB = Tab("Live", "#/live", "live")
HISTORY_TAB = Tab("History", "#/history", "history")
COUNTS_TAB = Tab("Counts", "#/counts", "counts")
READ_ONLY_SETTINGS_TAB = Tab("Settings", "#/settings", "settings")
SETTINGS_TAB = Tab("Settings", "settings/", "settings")
"""Tab of the trainer's setup page. If the app has it, History links to it for changes that stop a false alert."""
DEVICE_TABS = (LIVE_TAB, HISTORY_TAB, COUNTS_TAB, READ_ONLY_SETTINGS_TAB)


def get_root_url() -> str:
    """Return the app's root relative to the current request, with a trailing slash. It is valid under any prefix."""
    return "../" * (request.path.count("/") - 1) or "./"
