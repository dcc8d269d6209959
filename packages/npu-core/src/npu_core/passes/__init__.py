"""The shared passes, which lead from the logical level to the placed one."""
