"""The torch.distributed backend "pyboost": process groups over gloo that deliver the right data or raise.

backend       torch's ProcessGroup, which only translates; `work` makes a `request` torch's Work
c10d_ops      kernels on torch's own ops, for the calls that pass a group's methods by
group         a checked group, of some `members`; `lifecycle` opens and closes groups
collectives/  each collective's plan, and the order in which they run
checks/       arguments, agreement between ranks, and deadlocks
account/      the record of each call, and the reports that are made from those
transport/    the links to the peers
watch/        watches the groups that are not checked, on any backend
staging       to packed host memory and back; `streams` orders that with a device's work
shaking       where a shaken test delays calls and frames
world         the default group of pyboost.distributed and of the ops
"""
