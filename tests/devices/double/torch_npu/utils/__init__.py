"""A test double of torch_npu's utilities."""
