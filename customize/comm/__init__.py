"""Communication ops, registered once for all devices, and torch.distributed's functions over them."""

from . import barrier, broadcast, gather, point_to_point, reduce

__all__ = ["barrier", "broadcast", "gather", "point_to_point", "reduce"]
