"""What a user can set: properties as they are written, and the typed options that they become."""
