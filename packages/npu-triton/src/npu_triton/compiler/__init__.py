"""From a jit function to a logical kernel."""
