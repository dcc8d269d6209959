"""SIMT functions: scalar code that many threads of a vector core of the 950 run."""
