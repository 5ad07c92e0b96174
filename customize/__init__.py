"""What each op does on each device."""
