"""`okl run`, against a stand-in for OCCA, and against the real one that OKL_TEST_OCCA names."""
