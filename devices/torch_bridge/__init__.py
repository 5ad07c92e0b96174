"""Makes a Device into a torch device."""
