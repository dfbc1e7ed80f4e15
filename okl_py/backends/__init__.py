"""From the lowered tree to text: one C printer, a dialect for each target, and the launchers."""
