"""An eager operator dispatcher for PyTorch."""
