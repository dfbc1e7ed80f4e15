"""Barriers: where they are needed, where they may stand, and which targets cannot be trusted with them."""
