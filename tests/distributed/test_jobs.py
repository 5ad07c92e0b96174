"""Whole scripts under torchrun: how they exit, Ctrl-C, and two nodes."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PIPELINE = ROOT / "examples" / "pipeline.py"


def finish(job, seconds=120):
    output = job.communicate(timeout=seconds)[0]
    assert job.returncode == 0, output
    return output


@pytest.mark.sweep
def test_the_pipeline_example_under_standalone_torchrun(torchrun):
    assert "all 20 losses match" in finish(torchrun(PIPELINE))


@pytest.mark.sweep
@pytest.mark.parametrize("mode", [True, False], ids=["checked", "unchecked"])
def test_exit_flushes_sends_and_reports_what_is_pending(torchrun, mode):
    job = torchrun(f"""
        dist.init_process_group(checked={mode})
        sizes = [1, 1 << 20] * 40
        if dist.get_rank() == 0:
            dist.irecv(torch.empty(1), 1, tag=9)
            handles = [dist.isend(torch.full((n,), index), 1) for index, n in enumerate(sizes)][::3]
        else:
            time.sleep(0.5)
            for index, n in enumerate(sizes):
                buffer = torch.empty(n, dtype=torch.int64)
                dist.recv(buffer, 0)
                assert (buffer == index).all()
            print("all arrived")
            time.sleep(0.5)
    """)
    output = finish(job)
    assert "all arrived" in output
    assert "rank 0 closed with work pending: irecv on rank 0, peer 1, tag 9\n" in output


@pytest.mark.sweep
def test_ctrl_c_ends_a_waiting_job(torchrun):
    job = torchrun(
        """
        dist.init_process_group()
        rank = dist.get_rank()
        dist.all_reduce(torch.ones(1))
        dist.isend(torch.ones(1 << 20), (rank + 1) % 3, tag=1)
        print("waiting", flush=True)
        try:
            [dist.barrier, lambda: dist.recv(torch.ones(1), 0), lambda: dist.send(torch.ones(1 << 20), 0)][rank]()
        except dist.PeerError:  # Another rank heard it first, and has left.
            time.sleep(60)
        """,
        ranks=3,
    )
    output = ""
    while output.count("waiting") < 3 and job.poll() is None:
        output += job.stdout.readline()
    job.send_signal(signal.SIGINT)
    output += job.communicate(timeout=20)[0]  # torchrun itself would resort to SIGKILL after 30 s.
    assert output.count("KeyboardInterrupt") >= 3 and "terminate called" not in output, output


@pytest.mark.sweep
def test_an_uncaught_exception_does_not_wait_for_pending_work(torchrun):
    job = torchrun("""
        dist.init_process_group()
        if dist.get_rank() == 0:
            dist.isend(torch.ones(1 << 20), 1)
            dist.all_reduce(torch.ones(1), async_op=True)
            raise ZeroDivisionError
        time.sleep(200)
    """)
    output = job.communicate(timeout=60)[0]
    assert "work pending: all_reduce on rank 0; isend on rank 0, peer 1, tag 0" in output
    assert "exitcode: 1)" in output


@pytest.mark.sweep
def test_a_short_soak(start):
    assert "| 10,000 |" in finish(start(sys.executable, ROOT / "benchmarks" / "comm_soak.py", 10000), 200)


# The shell is one node, in a network namespace of its own. It makes a second one, and a cable between the two.
# Nothing outside them is touched, or can be reached.
TWO_NODES = """
set -e
node='ip link set lo up; ip addr add 192.0.2.1$0/24 dev eth$0; ip link set eth$0 up
      GLOO_SOCKET_IFNAME=eth$0 NODE=$0 exec sh -c "$1"'
ip link add eth0 type veth peer name eth1
unshare --net sh -ec "until ip link show eth1 >/dev/null 2>&1; do sleep 0.02; done; $node" 1 "$1" &
until [ "$(readlink /proc/$!/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; do sleep 0.02; done
ip link set eth1 netns $!
sh -ec "$node" 0 "$1"
wait $!
"""
ISOLATED = ["unshare", "--user", "--map-root-user", "--net"]


def test_the_pipeline_example_on_two_nodes(start):
    try:
        cable = ["ip", "link", "add", "eth0", "type", "veth", "peer", "name", "eth1"]
        subprocess.run([*ISOLATED, *cable], check=True, capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"network namespaces cannot be made here: {getattr(error, 'stderr', error)}")
    torchrun = (
        f"'{sys.executable}' -m torch.distributed.run --nnodes 2 --nproc-per-node 1 --node-rank $NODE "
        f"--master-addr 192.0.2.10 --master-port 29500 --local-addr 192.0.2.1$NODE '{PIPELINE}'"
    )
    output = finish(start(*ISOLATED, "sh", "-c", TWO_NODES, "sh", f"readlink /proc/self/ns/net; exec {torchrun}"))
    assert len({line for line in output.splitlines() if line.startswith("net:[")}) == 2
    assert "all 20 losses match" in output
