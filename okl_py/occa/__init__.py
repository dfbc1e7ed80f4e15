"""`okl run`: okl_py in place of the translator of an OCCA program. library/ is the C++ that is preloaded."""
