"""`npu lint`: checks TileLang kernels for the NPU without running their file. `engine` is the way in."""
