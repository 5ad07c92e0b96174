"""Whole scripts under torchrun: how they exit, Ctrl-C, and two nodes."""

import re
import signal
import socket
import subprocess
import sys

import pytest
from processes import ROOT, torchrun, torchrun_command

PIPELINE = ROOT / "examples" / "pipeline.py"
STARTS = {
    "pyboost": "import pyboost.distributed as dist; dist.init_process_group()",
    "torch": "import torch.distributed as dist; dist.init_process_group('pyboost')",
}
# Without torchrun, rank 0 serves the store, and would on every interface.
STORE_ON_LOOPBACK = """
        import socket
        def make_store(host_name, port, world_size, is_master, **options):
            if is_master:
                listener = socket.create_server((host_name, port))
                port, options["master_listen_fd"] = listener.getsockname()[1], listener.detach()
            return c10d.TCPStore(host_name, port, world_size, is_master, **options)
        sys.modules["torch.distributed.rendezvous"].TCPStore = make_store
"""


def finish(job, seconds=120):
    output = job.communicate(timeout=seconds)[0]
    assert job.returncode == 0, output
    return output


@pytest.mark.sweep
def test_the_pipeline_example():
    assert "all 20 losses match" in torchrun(PIPELINE)


@pytest.mark.sweep
@pytest.mark.parametrize("mode", STARTS)
def test_exit_flushes_sends_and_reports_what_is_pending(start, script, mode):
    path = script(f"""
        {STARTS[mode]}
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
    output = finish(start(*torchrun_command(path)))
    assert "all arrived" in output
    assert re.search("rank 0 closed with work pending: recv on rank 0, peer 1, tag 9\n", output)


@pytest.mark.sweep
@pytest.mark.parametrize("mode", STARTS)
def test_a_job_may_be_profiled_again_and_again(start, script, mode):
    path = script(f"""
        with torch.profiler.profile():
            {STARTS[mode]}
        x = torch.ones(4)
        for step in range(100):
            with torch.profiler.profile(record_shapes=True):
                dist.broadcast(x, 0)
                (dist.recv if dist.get_rank() else dist.send)(x, 1 - dist.get_rank())
    """)
    finish(start(*torchrun_command(path), variables={"MALLOC_PERTURB_": "165"}))  # Freed memory is spoilt.


@pytest.mark.sweep
@pytest.mark.parametrize("mode", STARTS)
def test_an_exit_right_after_a_collective_does_not_abort(script, mode):
    path = script(f"""
        {STARTS[mode]}
        held = torch.distributed.group.WORLD  # As a DDP model does, which keeps gloo's threads alive.
        sys.setswitchinterval(10)  # They get the GIL only when it is offered.
        if hasattr(os, "sched_setaffinity"):
            cores = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, [cores[dist.get_rank() % len(cores)]])
        for _ in range(3):
            dist.all_gather([torch.ones(200_000), torch.ones(200_000)], torch.ones(200_000))
        print("done")
    """)
    assert torchrun(path).count("done") == 2


@pytest.mark.sweep
@pytest.mark.parametrize("mode", STARTS)
def test_an_exit_handler_from_before_the_init_may_communicate(script, mode):
    path = script(f"""
        import atexit

        @atexit.register
        def report():
            dist.all_reduce(total := torch.ones(1))
            print(f"the total is {{total.item()}}")

        {STARTS[mode]}
    """)
    assert torchrun(path).count("the total is 2.0") == 2


@pytest.mark.sweep
@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_a_child_process_keeps_its_groups_until_its_threads_end(start, script, tmp_path, method):
    path = script("""
        import threading, torch.distributed as c10d

        def late():  # As the thread of an asynchronous checkpoint is.
            threading.main_thread().join()
            c10d.all_reduce(total := torch.ones(1 << 20))
            if c10d.get_rank() == 0:
                c10d.isend(total, 1)
            else:
                time.sleep(0.5)
                c10d.recv(total.zero_(), 0)
                print("received", total.mean().item(), flush=True)

        def main(rank):
            c10d.init_process_group("pyboost", f"file://{sys.argv[1]}", rank=rank, world_size=2)
            threading.Thread(target=late).start()

        if __name__ == "__main__":
            torch.multiprocessing.start_processes(main, nprocs=2, start_method=sys.argv[2])
    """)
    assert "received 2.0" in finish(start(sys.executable, path, tmp_path / "store", method))


@pytest.mark.sweep
def test_ctrl_c_ends_a_waiting_job(start, script):
    path = script("""
        import pyboost.distributed as dist
        dist.init_process_group()
        rank = dist.get_rank()
        dist.all_reduce(torch.ones(1))
        dist.isend(torch.ones(1 << 20), (rank + 1) % 3, tag=1)
        print("waiting", flush=True)
        try:
            time.sleep(60 * (rank == 2))  # The others wait for a slow rank, which is no deadlock.
            dist.send(torch.ones(1 << 20), 2) if rank else dist.barrier()
        except dist.PeerError:  # Another rank heard it first, and has left.
            time.sleep(60)
    """)
    job = start(*torchrun_command(path, ranks=3))
    output = ""
    while output.count("waiting") < 3 and job.poll() is None:
        output += job.stdout.readline()
    job.send_signal(signal.SIGINT)
    output += job.communicate(timeout=20)[0]  # torchrun itself would resort to SIGKILL after 30 s.
    assert output.count("KeyboardInterrupt") >= 3 and "terminate called" not in output, output


@pytest.mark.sweep
def test_an_uncaught_exception_does_not_wait_for_pending_work(start, script):
    path = script("""
        import pyboost.distributed as dist
        dist.init_process_group()
        if dist.get_rank() == 0:
            dist.isend(torch.ones(1 << 20), 1)
            dist.all_reduce(torch.ones(1), async_op=True)
            raise ZeroDivisionError
        time.sleep(200)
    """)
    output = start(*torchrun_command(path)).communicate(timeout=60)[0]
    assert "work pending: all_reduce on rank 0; send on rank 0, peer 1, tag 0" in output
    assert "exitcode: 1)" in output


@pytest.mark.sweep
@pytest.mark.parametrize("front", [[], ["--backend"]], ids=["pyboost", "torch"])
def test_a_short_soak(start, front):
    assert "| 10,000 |" in finish(start(sys.executable, ROOT / "benchmarks" / "comm_soak.py", 10000, *front), 200)


@pytest.mark.sweep
@pytest.mark.parametrize(("backend", "switch"), [("pyboost", "0"), ("gloo", "1")])
def test_the_deadlock_example_is_explained(start, backend, switch):
    example = ROOT / "examples" / "deadlock.py"
    job = start(*torchrun_command(example, backend), variables={"PYBOOST_CHECK_GLOO": switch})
    output = job.communicate(timeout=120)[0]
    lines = example.read_text().splitlines()
    places = re.findall(r"rank (\d) waits for rank \d in (\w+) .*? at \S*deadlock\.py:(\d+)", output)
    assert {(rank, call, lines[int(number) - 1].split("#")[0].strip()) for rank, call, number in places} == {
        ("0", "recv", "dist.recv(torch.empty(1), src=1)"),
        ("1", "all_reduce", "loss.backward()"),
    }, output
    assert job.returncode == 1 and "terminate called" not in output and "SIGSEGV" not in output
    assert shown_error("distributed.md") in on_one_line(output, ROOT)


@pytest.mark.sweep
def test_the_watcher_explains_the_deadlock_example(start):
    job, output = start(*torchrun_command(ROOT / "examples" / "deadlock.py"), variables={"PYBOOST_WATCH": "1"}), ""
    while "rank 1 is at" not in output and job.poll() is None:
        output += job.stdout.readline()
    assert shown_error("distributed-watch.md") in on_one_line(output, ROOT)


def on_one_line(output, folder):
    return " ".join(output.replace(f"{folder}/", "").split())


def blocks_of(page, language):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    return [text for kind, text in blocks if kind == language]


def shown_error(page):
    """What follows the page's first command."""
    return " ".join(blocks_of(page, "")[0].partition("\n")[2].split())


@pytest.mark.sweep
def test_the_script_in_the_docs_fails_as_shown(start, tmp_path):
    (path := tmp_path / "job.py").write_text(*blocks_of("distributed-api.md", "python"))
    output = start(*torchrun_command(path)).communicate(timeout=120)[0]
    assert shown_error("distributed-api.md") in on_one_line(output, tmp_path)


@pytest.mark.sweep
def test_the_marked_test_in_the_docs_passes(start, script, tmp_path):
    path = script(blocks_of("distributed-testing.md", "python")[0])
    assert "2 passed" in finish(start(sys.executable, "-m", "pytest", path, cwd=tmp_path))


@pytest.mark.sweep
@pytest.mark.parametrize("mode", STARTS)
def test_a_restart_works_after_a_rank_died_before_its_init(script, mode):
    path = script(f"""
        attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
        if (attempt, os.environ["RANK"]) == ("0", "1"):
            while not os.path.exists(sys.argv[0] + ".started"):
                time.sleep(0.05)
            time.sleep(1)
            sys.exit(1)
        import pyboost.distributed
        open(sys.argv[0] + ".started", "w").close()
        {STARTS[mode]}
        dist.all_reduce(total := torch.ones(1))
        print(f"attempt {{attempt}} has {{total.item()}}")
    """)
    assert torchrun(path, options=["--max-restarts=2"]).count("attempt 1 has 2.0") == 2


@pytest.mark.sweep
@pytest.mark.parametrize("url", ["tcp://127.0.0.1:{port}", "env://"])
def test_worlds_follow_one_another_without_torchrun_when_the_host_is_late(start, script, url):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    path = script(f"""
        import torch.distributed as c10d, pyboost.distributed as dist
        {STORE_ON_LOOPBACK}
        rank = int(os.environ["RANK"])
        for api, name in [(dist, "gloo"), (c10d, "pyboost")]:
            for delay in (0.5, 0.5, 0, 0):
                api.init_process_group(name, {url.format(port=port)!r}, rank=rank, world_size=2)
                api.all_reduce(total := torch.ones(1), group=api.new_group([0, 1]))
                print("round", total.item())
                time.sleep(delay * (rank == 0))
                api.destroy_process_group()
    """)
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    jobs = [start(sys.executable, path, variables={"RANK": str(rank), **address}) for rank in (0, 1)]
    assert [finish(job).count("round 2.0") for job in jobs] == [8, 8]


@pytest.mark.sweep
def test_the_last_worlds_store_may_close_while_torch_connects_to_it(start, script):
    path = script(f"""
        import torch.distributed as c10d
        from unittest import mock
        {STORE_ON_LOOPBACK}
        c10d.init_process_group("pyboost", "tcp://127.0.0.1:0", rank=0, world_size=1)
        c10d.destroy_process_group()
        outcomes = [c10d.DistNetworkError("Connection reset by peer"), c10d.HashStore()]
        with mock.patch.object(sys.modules["torch.distributed.rendezvous"], "TCPStore", side_effect=outcomes):
            c10d.init_process_group("pyboost", "tcp://127.0.0.1:0", rank=0, world_size=1)
        print("a world of", c10d.get_world_size())
    """)
    assert "a world of 1" in finish(start(sys.executable, path))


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


def on_two_nodes(start, script, ranks, prefix=""):
    try:
        cable = ["ip", "link", "add", "eth0", "type", "veth", "peer", "name", "eth1"]
        subprocess.run([*ISOLATED, *cable], check=True, capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"network namespaces cannot be made here: {getattr(error, 'stderr', error)}")
    node = (
        f"'{sys.executable}' -m torch.distributed.run --nnodes 2 --nproc-per-node {ranks} --node-rank $NODE "
        f"--master-addr 192.0.2.10 --master-port 29500 --local-addr 192.0.2.1$NODE '{script}'"
    )
    output = finish(start(*ISOLATED, "sh", "-c", TWO_NODES, "sh", f"readlink /proc/self/ns/net; exec {prefix} {node}"))
    assert len({line for line in output.splitlines() if line.startswith("net:[")}) == 2
    return output


@pytest.mark.sweep
def test_the_pipeline_example_on_two_nodes(start):
    assert "all 20 losses match" in on_two_nodes(start, PIPELINE, 1)


@pytest.mark.sweep
def test_two_ranks_on_each_of_two_nodes(start, script):
    path = script("""
        import pyboost.distributed as dist
        os.environ.pop("PYBOOST_SHARED_MEMORY", None)
        dist.init_process_group()
        rank, local = dist.get_rank(), dist.new_subgroups(2)[0]
        assert [peer for peer, way in dist.get_channels().items() if way == "shared memory"] == [rank ^ 1]
        assert set(dist.get_channels(local).values()) == {"shared memory"}
        for count in (1, 20_000_000):  # The second is more than /dev/shm would hold.
            for group, expected in (None, 6), (local, 1 if rank < 2 else 5):
                dist.all_reduce(total := torch.full((count,), 1.0 * rank), group=group)
                assert (total == expected).all()
            sent = dist.isend(torch.full((count,), 1.0 * rank), (rank + 1) % 4)
            dist.recv(total, (rank - 1) % 4)
            assert sent.wait() and (total == (rank - 1) % 4).all()
        print("all is well")
    """)
    # As containers are: neither node may look into the other's processes, and /dev/shm is small.
    container = (
        "unshare --user --map-root-user --mount sh -ec 'mount -t tmpfs -o size=64m shm /dev/shm; exec \"$@\"' sh"
    )
    assert on_two_nodes(start, path, 2, container).count("all is well") == 4
