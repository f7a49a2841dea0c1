"""Entry point of `python -m stillwatch_trainer`."""

from stillwatch_trainer.cli import main

main()
