"""Makes a Device into a torch device. Only `enable_device` changes torch; importing this does not."""

from .enable import enable_device

__all__ = ["enable_device"]
