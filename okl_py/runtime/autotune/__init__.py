"""The property `autotune`: a program's own first launches find the fastest variant of each nest."""
