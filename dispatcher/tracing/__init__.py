"""What autograd, the tracers and torch.library see of an op. Start at `tracing.py`."""
