"""torchrun for one machine, with no port that another machine can reach. It takes torchrun's arguments.

python -m pyboost.torchrun --nproc-per-node 2 job.py
"""

import os
import uuid

from torch.distributed import run

from .devices.distributed.transport import loopback


def main() -> None:
    args = run.parse_args(None)
    if args.nnodes not in ("1", "1:1"):
        raise SystemExit(f"pyboost.torchrun starts ranks on this machine only; for --nnodes {args.nnodes} use torchrun")
    # torchrun has no option for the address that its stores listen on. But its static rendezvous shares a server that
    # this process already has on the same port, and gives that one to the ranks too.
    store = loopback.serve_store()
    args.standalone, args.node_rank, args.rdzv_id = False, 0, str(uuid.uuid4())
    args.rdzv_backend, args.rdzv_endpoint = "static", f"{loopback.ADDRESS}:{store.port}"
    args.master_addr, args.master_port = loopback.ADDRESS, store.port
    os.environ |= loopback.VARIABLES
    run.run(args)


if __name__ == "__main__":
    main()
