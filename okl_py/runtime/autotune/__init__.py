"""Contests: a program's own launches find the fastest variant of each nest.

Host code calls a `ContestedNest` for a launch that is large enough. That keeps a `Contest` for each size of launch,
among the contenders of its `Roster`. `searching` builds those, in a `worker` process that `background` looks after.

- contested.py launches the contender whose turn it is. Once there is a winner, the kernel's fast path is generated
  again with that one's launcher pasted in. A contender that the device refuses is dropped, and a launch that fails a
  contender's own tests, as with arrays that overlap, runs as written.
- contest.py has the rules, and heat.py says when a nest on a CPU has earned a search. These three files run in the
  launching thread.
- background.py has the queue of searches, in a thread that exists only while there is work. worker.py starts and ends
  the worker from there.
- roster.py holds the contenders of one nest. Both threads use it, with no lock.
- searching.py runs translation/contenders.py and compiles through the cache, in the worker or in `buildKernel`.
- store.py keeps the lists of contenders in `contenders-v1/` of the cache, and finished contests in `autotune-v1/`. A
  result holds for one kind of device, one set of binaries and one size class. verdicts.py looks results up.

A launch that a specialised binary serves goes to that binary, which holds its own contest. A forked child keeps the
contenders that its parent had, and does not affect the parent's worker.
"""
