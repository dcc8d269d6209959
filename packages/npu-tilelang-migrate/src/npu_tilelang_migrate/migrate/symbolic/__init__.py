"""Expressions over sizes that stay names in the port: their algebra, their ranges and their text."""
