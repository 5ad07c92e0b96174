"""Each op's infer rule, and below it its customize function on ATen, which also serves torch's other devices.

The functions try the kernel first: when it fails, the dispatcher asks the op's infer rule for the reason.
A function checks only what torch would silently accept.
"""
