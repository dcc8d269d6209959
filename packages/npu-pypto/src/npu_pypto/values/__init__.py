"""What the names in a kernel stand for while it is compiled."""
