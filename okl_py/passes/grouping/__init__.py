"""Gives a thread or a block several iterations. groups.py has what every such rewrite shares."""
