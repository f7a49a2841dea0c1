"""Entry point for `python -m stillwatch`."""

from stillwatch.cli import main

main()
