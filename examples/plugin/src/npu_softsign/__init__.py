"""Softsign for npu-toolkit. `plugin` is the way in."""
