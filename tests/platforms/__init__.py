"""Other systems than Linux on x86-64. docs/platforms.md says how to run these tests."""
