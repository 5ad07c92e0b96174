"""Train a small network as a two-stage pipeline, and check its losses against one process.

    python -m pyboost.torchrun --nproc-per-node 2 examples/pipeline.py

Rank 0 owns the first layers and rank 1 the last. Activations go forward and their gradients come back, one
micro-batch at a time, so that the two stages work at once.
"""

import torch
from torch import nn

import pyboost.distributed as dist

STEPS, MICRO_BATCHES, ROWS, WIDTH = 20, 4, 16, 32
RATE = 0.1


def make_problem():
    """The same model and data in every process."""
    torch.manual_seed(0)
    first = nn.Sequential(nn.Linear(8, WIDTH), nn.Tanh())
    last = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1))
    inputs = torch.randn(MICRO_BATCHES, ROWS, 8)
    return first, last, inputs, inputs.sin().mean(-1, keepdim=True)


def first_stage_step(stage, inputs):
    activations, gradients = [], [torch.empty(ROWS, WIDTH) for _ in inputs]
    receives = [dist.irecv(gradient, src=1, tag=index) for index, gradient in enumerate(gradients)]
    sends = []
    for index, batch in enumerate(inputs):
        activations.append(stage(batch))
        sends.append(dist.isend(activations[-1], dst=1, tag=index))
    for activation, gradient, send, receive in zip(activations, gradients, sends, receives, strict=True):
        send.wait()
        receive.wait()
        activation.backward(gradient)


def last_stage_step(stage, targets):
    activations = [torch.empty(ROWS, WIDTH) for _ in targets]
    receives = [dist.irecv(activation, src=0, tag=index) for index, activation in enumerate(activations)]
    sends, total = [], 0.0
    for index, (activation, target, receive) in enumerate(zip(activations, targets, receives, strict=True)):
        receive.wait()
        loss = nn.functional.mse_loss(stage(activation.requires_grad_()), target) / MICRO_BATCHES
        loss.backward()
        sends.append(dist.isend(activation.grad, dst=0, tag=index))
        total += loss.item()
    for send in sends:
        send.wait()
    return total


def whole_model_step(model, inputs, targets):
    loss = nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    return loss.item()


def train(module, step, *data):
    """Plain gradient descent. Returns what each step did."""
    results = []
    for _ in range(STEPS):
        module.zero_grad()
        results.append(step(module, *data))
        with torch.no_grad():
            for parameter in module.parameters():
                parameter -= RATE * parameter.grad
    return results


def main():
    dist.init_process_group()
    if dist.get_world_size() != 2:
        raise SystemExit("run this with: python -m pyboost.torchrun --nproc-per-node 2 examples/pipeline.py")
    first, last, inputs, targets = make_problem()
    if dist.get_rank() == 0:
        train(first, first_stage_step, inputs)
    else:
        losses = train(last, last_stage_step, targets)
        first, last, inputs, targets = make_problem()
        expected = train(nn.Sequential(first, last), whole_model_step, inputs, targets)
        for step in [*range(0, STEPS, 5), STEPS - 1]:
            print(f"step {step:2}: pipeline loss {losses[step]:.6f}, single process {expected[step]:.6f}")
        torch.testing.assert_close(losses, expected, rtol=1e-5, atol=0)
        print(f"all {STEPS} losses match")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
