"""Spellings for the target `ascend`, which writes PTO tile instructions. docs/hardware.md describes their form."""
