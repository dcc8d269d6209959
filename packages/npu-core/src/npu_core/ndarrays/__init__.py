"""Turns a program over whole n-dimensional values, such as Triton's blocks, into a logical kernel."""
