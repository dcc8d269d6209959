"""The parser's errors, at the paths from which scripts import them."""
