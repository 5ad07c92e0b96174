"""Customize functions of the communication ops."""
