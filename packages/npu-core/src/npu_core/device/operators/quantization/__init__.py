"""Quantisation, and the matrix products that take quantised or grouped factors.

Limits come from torch_npu's pages. For the 950, which most of those leave out, they come from the pages of the CANN
operators that torch_npu calls.
"""
