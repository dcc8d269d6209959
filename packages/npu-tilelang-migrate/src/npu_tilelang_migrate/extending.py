"""What a plugin needs to add `T.*` names (the hook `npu_tilelang_names`) and lint rules (`npu_lint_rules`)."""

from npu_tilelang_migrate.language.names import Vocabulary
from npu_tilelang_migrate.lint.edits import Edit
from npu_tilelang_migrate.lint.file import LintFile
from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.rule import Finding, Rule
from npu_tilelang_migrate.lowering import Lowering

__all__ = ["Edit", "Finding", "LintFile", "LintKernel", "Lowering", "Rule", "Vocabulary"]
