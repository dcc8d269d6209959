"""What test suites that are written for torch_npu import. Each assertion gives the verdict that the vendor's gives."""
