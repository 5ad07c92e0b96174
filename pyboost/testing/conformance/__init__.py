"""The checks that hold a device's kernels against the CPU."""
