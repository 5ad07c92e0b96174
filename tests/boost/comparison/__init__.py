"""Compares a boosted process with a plain one, case by case. `__main__.py` says how to run it by hand."""
