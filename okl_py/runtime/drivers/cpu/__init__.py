"""The Serial and OpenMP modes."""
