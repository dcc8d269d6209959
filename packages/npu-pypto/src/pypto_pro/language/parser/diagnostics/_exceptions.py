"""Scripts also import the errors from here."""

from pypto_pro.language.parser.diagnostics import *  # noqa: F403
