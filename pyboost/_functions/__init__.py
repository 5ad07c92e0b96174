"""The `pb.` functions that run ops."""
