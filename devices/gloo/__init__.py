"""Process groups over gloo that deliver the right data or raise.

world       starting and ending; `registry` finds its groups by name
group       what the comm ops ask of a group; `checked` and `unchecked` are its two kinds
transport   a checked world's links, one to each peer, and what the peers have said of their collectives
link        one peer: its `wire` carries frames, for an `inbox` of receives and an `outbox` of sends
tensors     local checks, and staging through dense host memory
"""
