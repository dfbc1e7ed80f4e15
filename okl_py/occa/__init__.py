"""`okl run`: okl_py in place of the translator of an OCCA program. library/ is the C++ that is preloaded.

A loader there opens the rest in the program, and server.py translates for it. Contests use the same compiler as in
Python, but the launcher is C++, and each contender is a small shared library.

- library/tuning.hpp answers a contest's call, says when a nest is hot, and stores verdicts. library/contest.hpp has the
  rules, and library/stand_ins.hpp loads and times contenders. They run in the launching thread.
- library/rosters.hpp has the contenders of each nest, the queue of hot nests and the claim to run a worker. Its thread
  exists only while there is work.
- library/compiling.hpp keeps the commands by which OCCA compiles an entry.
- worker.py, searching.py and compiling.py build the contenders by those commands. They run in a second server, which is
  the worker, or under `autotune: true` in the first.
"""
