"""Chooses the settings of the steps: the recipes, their ranking, the cost model and its fitted constants.

The search builds recipes in a loop over `STEPS`, in the order of their `concern`: how tiles are grouped, the code of a
tile, registers, and latency. A *proposal* is a whole recipe that a step offers for a pattern of access, which the cost
model does not weigh. A *wave* is as many blocks as a GPU holds at a time.

- tune.py is the pass. It reads what the user has forced, and either adds the tuned variant or marks the nest for a
  contest.
- recipe.py applies a recipe's rewrites, in the order of `STEPS`.
- proposals.py keeps the proposals that suit what the user has forced, and that compile well.
- ranking.py makes the recipes, and rewrites and compiles those that are picked.
- selection.py picks the contenders or the cautious choice, and holds the search's thresholds.
- occupancy.py picks the contenders for a target that has no cost model.
- demand.py and waits.py count what a block asks of a multiprocessor under a recipe, which is its *demand*.
- model.py and constants.py turn a demand into time and registers. benchmarks/model/ fits the constants.
"""
