"""Cutting `@inner` loops at their barriers, which the fission pass and the steps that add barriers all do."""
