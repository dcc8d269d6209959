"""`triton.compiler.errors`."""

from npu_triton.errors import (
    CompilationError,
    CompileTimeAssertionFailure,
    MLIRCompilationError,
    UnsupportedLanguageConstruct,
)
