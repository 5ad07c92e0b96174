"""The communication ops, registered once for all devices.

Each finds its group by name and calls torch.distributed, so it is checked if the group is. Ranks are those within the
group. A blocking call has no handle to return.
"""

from . import collectives, point_to_point

__all__ = ["collectives", "point_to_point"]
