"""What the ranks did, and how that is told. Checked groups and the watcher both use it.

calls     the record of a call that a rank has issued, at one of its `sites`
ledger    pairs the calls of all the ranks; `order` finds groups that they use in opposite orders
lines     where the ranks' lines parted, and lines that they pass in different orders
ddp       names DDP's own collectives; `drift` compares its replicas
stalls    when a wait is reported
wording   the lines of a report
"""
