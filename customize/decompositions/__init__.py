"""Rules that compute ATen's ops from the primitives, in files by family.

A rule calls torch ops, so that a kernel for any of those serves it too. Before it runs, the call has passed the CPU's
checks of shapes, dtypes and options; afterwards its results get the CPU's dtypes and strides. So a rule checks only
values, unless it is declared with `checks=True`.
"""
