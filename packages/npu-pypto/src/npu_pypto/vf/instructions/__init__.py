"""The instructions of vector functions. They work on registers, and only the 950 has them."""

from npu_pypto.vf.instructions import across, conversion, lanes, memory

INSTRUCTIONS = (*lanes.INSTRUCTIONS, *conversion.INSTRUCTIONS, *across.INSTRUCTIONS, *memory.INSTRUCTIONS)
