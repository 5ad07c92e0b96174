"""Process groups over gloo that deliver the right data or raise.

world       the ranks as pyboost.distributed sees them; `registry` finds groups by name
lifecycle   opens and closes groups, for pyboost.distributed and the torch backend alike
group       what the comm ops ask of a group; `checked` and `unchecked` are its two kinds
transport   the links of checked groups, one to each peer; `rendezvous` finds the peers
link        one peer: its `wire` carries frames, for an `inbox` of receives and an `outbox` of sends
deadlock    tells the peers of this rank's `waits`, and looks for a cycle in the `wait_graph`
tensors     local checks, and staging through packed host memory; `streams` orders that with a device's work
"""
