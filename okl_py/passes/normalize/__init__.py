"""From the loops as written to nests in which every loop has an axis, and every effect a position."""
