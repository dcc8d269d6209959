"""Streams whose work is recorded and not run: those of a graph capture, and those that wait for an event.

csrc/recording.h is the other half. `npu/graphs.py` has the names that scripts use.
"""
