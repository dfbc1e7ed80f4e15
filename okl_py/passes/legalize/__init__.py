"""What one kind of target demands of a device kernel."""
