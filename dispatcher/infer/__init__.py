"""Shape and dtype rules. They need no data, and they are where a wrong call gets its message."""

from . import arithmetic, creation, movement, views

__all__ = ["arithmetic", "creation", "movement", "views"]
