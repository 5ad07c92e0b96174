"""The optional compiled core: C++ that gives the results of the Python beside it, sooner."""
