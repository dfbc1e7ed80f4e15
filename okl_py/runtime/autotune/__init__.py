"""Contests: a program's own launches find the fastest variant of each nest.

Host code calls a `ContestedNest` for a launch that is large enough. That keeps a `Contest` for each size of launch,
among the contenders of its `Roster`. `searching` builds those, in a `worker` process that `background` looks after.
"""
