"""PYBOOST_WATCH: watches groups of any backend from the side, by what their ranks issue.

tap      reads each call of a `c10d::*` op into a record
watcher  the thread of each rank, which sends its records as a `batch` through the `mail`
judge    on rank 0, finds the faults in them; `hangs` finds the stalls and deadlocks
"""
