"""Trains in float16 on npusim with dynamic loss scaling, and skips each step that sets the float status register.

    python examples/loss_scaling.py

A large scale keeps small gradients from vanishing in float16, and too large a one makes them overflow. The
register tells which happened, for the price of reading eight integers.
"""

import torch

import pyboost as pb

STEPS, LEARNING_RATE, GROWTH_INTERVAL = 24, 0.5, 8

device = pb.enable_device("npusim")
cast, matmul = pb.OpRunner("Cast"), pb.OpRunner("MatMul")
clear_status, get_status = pb.OpRunner("NPUClearFloatStatusV2"), pb.OpRunner("NPUGetFloatStatusV2")
addr = torch.zeros(8, dtype=torch.int32, device=device)  # Both ops take this, and ignore it.

torch.manual_seed(0)
inputs, solution = torch.randn(64, 4), torch.randn(4, 1)
targets = (inputs @ solution).to(device)
inputs = inputs.to(device, torch.float16)
weight = torch.zeros(4, 1, device=device, requires_grad=True)

scale, good_steps = 2.0**20, 0
for step in range(STEPS):
    clear_status(addr)
    predictions = cast(matmul(inputs, cast(weight, torch.float16)), torch.float32)
    loss = (predictions - targets).square().mean() / 2
    (scaled_gradient,) = torch.autograd.grad(loss * scale, weight)
    gradient = scaled_gradient / scale

    overflowed = bool(get_status(addr).any())
    print(f"step {step:2}  scale {scale:8.0f}  loss {loss.item():.2e}{'  overflow: skipped' * overflowed}")
    if overflowed:
        scale, good_steps = scale / 2, 0
        continue
    with torch.no_grad():
        weight -= LEARNING_RATE * gradient
    good_steps += 1
    if good_steps % GROWTH_INTERVAL == 0:
        scale *= 2

print(f"largest error in the weights: {(weight.cpu() - solution).abs().max():.1e}")
