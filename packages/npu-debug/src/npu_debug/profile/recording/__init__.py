"""The part of `npu profile` that runs in the script's processes. It imports torch, which the command must not."""
