"""What pyboost starts listens only on loopback, as /proc shows while it runs."""

import contextlib
import ipaddress
import os
import sys
from pathlib import Path

import pytest
import torch.distributed as c10d
from processes import ROOT, python, torchrun_command

import pyboost.distributed as dist
from pyboost.devices.distributed.transport import loopback

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def family(pid):
    """A process and its descendants."""
    children = [word for path in Path(f"/proc/{pid}/task").glob("*/children") for word in path.read_text().split()]
    return [pid, *(member for child in children for member in family(child))]


def listening(pid):
    """The addresses on which a process and its descendants accept connections."""
    files = set()
    for member in family(pid):
        for path in Path(f"/proc/{member}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                files.add(os.readlink(path))
    tables = [path for path in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if path.exists()]
    rows = [line.split() for path in tables for line in path.read_text().splitlines()[1:]]
    hosts = [row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in files]
    words = [[int(host[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(host), 8)] for host in hosts]
    return {str(ipaddress.ip_address(b"".join(address))) for address in words}


@pytest.mark.ranks(2)
def test_the_ranks_of_the_mark(plain_gloo):
    c10d.barrier(c10d.new_group(backend="gloo"))
    assert listening(os.getpid()) == {"127.0.0.1"}
    assert listening(os.getppid()) == {"127.0.0.1"}  # The fork server, and every pool.
    dist.barrier()


@pytest.mark.ranks(2, init=False)
def test_checked_ranks_on_one_machine_need_no_variable(monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME")
    c10d.init_process_group("pyboost")
    c10d.barrier(c10d.new_group())
    assert listening(os.getpid()) == {"127.0.0.1"} and "GLOO_SOCKET_IFNAME" not in os.environ


@pytest.mark.ranks(1, init=False)
@pytest.mark.parametrize("checked", [True, False])
def test_a_world_of_one(monkeypatch, plain_gloo, checked):
    for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", *loopback.VARIABLES):
        monkeypatch.delenv(name)
    dist.init_process_group(checked=checked)
    dist.barrier(dist.new_group([0]))
    assert listening(os.getpid()) == {"127.0.0.1"}


def test_ranks_on_two_networks_do_not_take_loopback():
    store = c10d.HashStore()
    store.set("network 1", "another machine")
    assert not loopback.reaches_all(store, [0, 1], 0)


@pytest.mark.sweep
@pytest.mark.parametrize("options", [[], ["--standalone"]])
def test_the_launcher(start, script, options):
    path = script("""
        torch.distributed.init_process_group("gloo")
        torch.distributed.barrier()
        print("connected", flush=True)
        time.sleep(100)
    """)
    job = start(*torchrun_command(path, options=options), variables={"GLOO_SOCKET_IFNAME": "no such interface"})
    assert any("connected" in line for line in job.stdout)
    assert listening(job.pid) == {"127.0.0.1"}


@pytest.mark.sweep
def test_the_launcher_refuses_several_machines():
    with pytest.raises(AssertionError, match="for --nnodes 2 use torchrun"):
        python("-m", "pyboost.torchrun", "--nnodes=2", ROOT / "examples" / "demo.py")
