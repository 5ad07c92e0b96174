"""Customize functions on ATen."""
