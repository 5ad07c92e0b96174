"""Calls to try each built-in op on, by family."""
