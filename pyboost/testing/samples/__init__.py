"""Good calls, bad calls and a reference for each built-in op, in the families of customize/cpu."""
