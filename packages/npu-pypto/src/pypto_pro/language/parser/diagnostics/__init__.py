"""The errors that compiling a kernel raises."""

from npu_pypto.errors import (
    ParserError,
    ParserSyntaxError,
    ParserTypeError,
    UndefinedVariableError,
    UnsupportedFeatureError,
)

__all__ = ["ParserError", "ParserSyntaxError", "ParserTypeError", "UndefinedVariableError", "UnsupportedFeatureError"]
