"""torch's key-value stores, through which ranks find one another.

torch.distributed has all these names, but hides them from type checkers.
"""

from torch._C._distributed_c10d import HashStore, PrefixStore, Store, TCPStore
from torch.distributed.rendezvous import rendezvous

__all__ = ["HashStore", "PrefixStore", "Store", "TCPStore", "rendezvous"]
