"""The path of a call, from an op and its arguments to the function that runs. Start at `route.py`."""
