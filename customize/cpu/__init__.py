"""Customize functions on ATen. They are portable, so they also serve torch's other devices.

They try the kernel first: when it fails, the dispatcher asks the op's infer rule for the reason. A function
checks only what torch would silently accept.
"""
