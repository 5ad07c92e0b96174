"""Puts the core under torch's own functions."""
