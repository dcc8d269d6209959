"""Attention, and its paged caches. Each operator finds its sequences, and gives them one at a time to `core`."""
