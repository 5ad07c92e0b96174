"""What an enabled device costs a program that stays on the CPU. Two forks of this process take turns."""

import multiprocessing
import statistics
import timeit
from multiprocessing.connection import Connection

import torch
from timing import CLOCK, machine, print_table

import pyboost as pb

CALLS = {
    "empty": "torch.empty(16)",
    "add": "x + x",
    "view": "x.view(4, 4)",
    "randn": "torch.randn(16)",
    "pb.mul": "pb.mul(x, x)",
    "linear": "layer(x)",
    "backward": "(weight * x).sum().backward()",
    "SGD step": "optimizer.step()",
}
ROUNDS, BATCH = 201, 200


def serve(connection: Connection, enabled: bool) -> None:
    if enabled:
        pb.enable_device("npusim")
    x, weight, layer = torch.ones(16), torch.ones(16, requires_grad=True), torch.nn.Linear(16, 16)
    scope = {"x": x, "weight": weight, "layer": layer, "optimizer": torch.optim.SGD([weight]), **globals()}
    timers = {call: timeit.Timer(call, timer=CLOCK, globals=scope) for call in CALLS.values()}
    while True:
        connection.send(timers[connection.recv()].timeit(BATCH))


def main() -> None:
    torch.set_num_threads(1)
    context, connections = multiprocessing.get_context("fork"), []
    for enabled in False, True:
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, enabled), daemon=True).start()
        connections.append(ours)

    def ratio(call: str) -> float:
        plain, enabled = (connection.send(call) or connection.recv() for connection in connections)
        return enabled / plain

    print(f"{machine()}\n")
    print_table([*CALLS], [[f"{statistics.median(ratio(call) for _ in range(ROUNDS)):.2f}" for call in CALLS.values()]])


if __name__ == "__main__":
    main()
