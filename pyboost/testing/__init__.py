"""Checks that a device's kernels agree with the CPU's."""
