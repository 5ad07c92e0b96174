"""One-pass Triton kernels for large Mul, Pad and Tile on CUDA. Importing `ops` registers them."""
