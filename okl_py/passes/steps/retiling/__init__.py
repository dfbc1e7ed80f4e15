"""The steps that tile a nest anew, if its positions do not talk to each other.

Each sets one part of a `Tiling`, and nest.py writes the nest for that from the iterations of the one as written.

A *long loop* counts up by one, with the same bounds in every iteration. It has over 12 trips, or a number that only the
launch knows, or it holds another long loop. A *run* is those of its trips that are staged together.

- reading.py, counters.py and accesses.py decide whether the nest qualifies, and how each access moves with each
  coordinate. miscompiled.py declines the loops that NVIDIA's compilers would get wrong.
- late_stores.py and long_loops.py cut an iteration into phases, with its stores last.
- shares.py says which iterations a thread takes, and registers.py writes its code if nothing is staged.
- staging.py writes the block's copies, for a staged loop in pipelining.py or a transpose in transposing.py.
  fragments.py gives a staged loop to the tensor cores.
- proposals.py lists the tilings that are worth timing for each pattern of access.
"""
