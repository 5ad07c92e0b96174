"""What is checked.

arguments   within a rank: its tensors, lists and roots
agreement   between ranks: that they mean the same collective, by its `signature`
deadlock    tells the peers of this rank's `waits`, and looks for a cycle in the `wait_graph`

A message is compared with its buffer where the two are matched, in transport/inbox.py.
"""
