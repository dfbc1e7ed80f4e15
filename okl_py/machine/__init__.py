"""What the compiler knows about the hardware that it chooses variants for."""
