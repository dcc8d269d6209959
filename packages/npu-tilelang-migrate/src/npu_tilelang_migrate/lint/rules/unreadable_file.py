from __future__ import annotations

from npu_tilelang_migrate.lint.rule import Rule


class UnreadableFile(Rule):
    """The file cannot be opened, decoded or parsed.

    The finding has Python's own message and line. Nothing else in the file is checked, and the other files go on.
    A file that is not UTF-8 needs a line such as `# coding: gbk`. This rule cannot be switched off.
    """

    code = "NPU001"
    dialects = ()
