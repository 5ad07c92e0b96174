"""What each op does on each device. Importing this registers the functions that need no plugin."""

from . import aten_twins, comm, cpu

__all__ = ["aten_twins", "comm", "cpu"]
