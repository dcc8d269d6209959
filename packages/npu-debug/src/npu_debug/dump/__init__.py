"""Writes a dump when a kernel faults, and shows one."""
