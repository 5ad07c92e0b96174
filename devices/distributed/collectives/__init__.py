"""Collectives. Each has one `plan_` function, which checks this rank's arguments and returns a `Collective`.

moving      the plans of those that only move data
reducing    the plans of those that reduce it, by a `reduction`
collective  a signature, and the executor that moves the data
sequencer   takes a group's collectives in order, and runs each `on_gloo` or `on_memory` once the ranks agree;
            `pending_writes` tells it which tensors it may read early
"""
