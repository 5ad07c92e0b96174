"""What is checked.

arguments   within a rank: its tensors, lists and roots
agreement   between ranks: that they mean the same collective, by its `signature`
deadlock    tells the peers of this rank's `waits`, and looks for a cycle in the `wait_graph`
inquiry     asks the peers what they are doing, for a stall; `faults` adds the ranks' lines to an error
new_groups  that all ranks list the same members; `replicas`, that DDP's are equal

A message is compared with its buffer where the two are matched, in transport/inbox.py.
"""
