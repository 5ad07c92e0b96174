"""Serves an op from other ops: from its functional form, or by a rule. Start at `decomposition.py`."""
