"""torch.distributed's names and signatures, over gloo, giving the right data or a clear exception.

import pyboost.distributed as dist

dist.init_process_group()
dist.all_reduce(tensor)
"""

from torch.distributed import ReduceOp, group

from .customize.comm.functional import (
    all_gather,
    all_reduce,
    barrier,
    broadcast,
    gather,
    irecv,
    isend,
    recv,
    scatter,
    send,
)
from .customize.comm.process_groups import (
    destroy_process_group,
    get_rank,
    get_world_size,
    init_process_group,
    is_initialized,
    new_group,
)
from .devices.gloo.errors import CommError, CommTimeoutError, MismatchError, PeerError
from .devices.gloo.group import Group
from .devices.gloo.handle import Handle

__all__ = [
    "CommError",
    "CommTimeoutError",
    "Group",
    "Handle",
    "MismatchError",
    "PeerError",
    "ReduceOp",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "destroy_process_group",
    "gather",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "irecv",
    "is_initialized",
    "isend",
    "new_group",
    "recv",
    "scatter",
    "send",
]
