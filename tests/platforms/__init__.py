"""Other systems than Linux on x86-64. docs/contributing.md says how to run these tests."""
