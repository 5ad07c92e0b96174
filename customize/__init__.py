"""What each op does on each device. Importing this registers the functions that need no plugin."""

from . import comm, cpu

__all__ = ["comm", "cpu"]
