"""Devices on a runtime whose arrays have a shape, no strides, and cannot be written."""
