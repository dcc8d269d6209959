"""The partial evaluator: runs a kernel's syntax tree on compile-time values, and writes IR for the rest."""
