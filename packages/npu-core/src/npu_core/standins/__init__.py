"""Serves modules such as `torch_npu` to scripts without installing anything under those names.

`finder` and `uncaught` are imported at every start of Python after `npu enable`, so they import
nothing that a bare interpreter has not loaded already, beyond `importlib`.
"""
