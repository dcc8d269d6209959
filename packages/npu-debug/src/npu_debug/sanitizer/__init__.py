"""The sanitizer: runs a kernel step by step on the simulator and reports its silent faults."""
