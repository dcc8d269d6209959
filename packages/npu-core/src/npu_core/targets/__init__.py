"""Targets: what turns placed kernels into something that runs."""
