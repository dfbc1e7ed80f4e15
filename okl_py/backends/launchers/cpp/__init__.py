"""C++ launchers: a kernel's host code, and in support/ the C++ that it calls."""
