"""Chooses the settings of the steps: the recipes, their ranking, the cost model and its fitted constants."""
