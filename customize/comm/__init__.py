"""Communication ops, registered once for all devices, and the two ways to reach them.

Each collective is checked and laid out by one `plan_` function. Its op calls that, and `functional` calls the op;
`backend`, which serves torch.distributed, calls it directly.
"""

from . import all_to_all, barrier, broadcast, gather, point_to_point, reduce

__all__ = ["all_to_all", "barrier", "broadcast", "gather", "point_to_point", "reduce"]
