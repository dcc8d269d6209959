"""The PyPTO Pro front end.

Scripts import `pypto_pro`. The public API of this package is `errors`, and `extending` for plugins
that add `pl.*` names. Importing it imports nothing heavy.
"""

__all__ = ["__version__"]

__version__ = "0.1.0"
