"""What devices are made of. No op logic lives here."""
