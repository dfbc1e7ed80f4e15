"""Launchers with the ABI of OCCA, for `okl run`, and in support/ the C++ that they call."""
