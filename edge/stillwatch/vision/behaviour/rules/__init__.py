"""Behaviour rules, one per module, which `KINDS` in `vision/kinds.py` references by name."""
