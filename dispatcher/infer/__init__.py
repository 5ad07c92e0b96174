"""Shape and dtype rules."""
