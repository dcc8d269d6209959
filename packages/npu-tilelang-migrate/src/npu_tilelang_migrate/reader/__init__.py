"""Turns the syntax of a kernel, and the compile-time values around it, into the model."""
