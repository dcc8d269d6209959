"""Checks that run beside compiled graphs when a setting asks for them."""
