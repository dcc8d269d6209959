"""The automatic pipeline: rewrites a kernel's text so that its cube and vector stages work on different tasks at once.

`survey` traces the serial kernel and finds its stages, `handovers` plans the events between them, `rewrite` makes the
new kernel, and `listing` writes that as a file.
"""
