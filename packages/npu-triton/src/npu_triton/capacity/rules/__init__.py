"""What each of Triton's operators and built-ins adds to the graph."""
