"""Subcommands of `stillwatch`."""
