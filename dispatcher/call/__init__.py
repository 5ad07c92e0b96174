"""The path of a call: from an op and its arguments to the kernel that runs."""
