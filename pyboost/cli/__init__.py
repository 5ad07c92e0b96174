"""The `pyboost` command."""
