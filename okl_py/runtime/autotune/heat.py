"""Says when a nest on a CPU has earned a search, which takes cores that the program might have used.

A launch there has ended when its call returns, so the host's clock tells how long it took.
"""

HOT_SECONDS = 0.1
"""Once a nest's launches have taken this long in all, a worker builds its contenders on cores that are idle."""
URGENT_SECONDS = 10.0
"""Once they have taken about as long as a search does, the worker takes its share of the cores even if none is idle."""
