"""Modelled times of the work on a chip, and the way by which a running profiler hears of that work."""
