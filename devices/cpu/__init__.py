"""The CPU's memory."""
