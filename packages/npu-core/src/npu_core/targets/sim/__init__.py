"""The simulator target: a kernel becomes C++ for the host."""
