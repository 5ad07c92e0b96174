"""What an op file declares, and the values that its arguments take. Nothing here knows of kernels or routes."""
