"""What differs between the targets, as spelling tables over the one printer."""
