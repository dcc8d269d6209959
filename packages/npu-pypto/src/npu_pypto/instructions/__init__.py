"""Instructions that only PyPTO Pro has. They reach the core's table through the hook `npu_instructions`."""

from npu_pypto.instructions import cube, indexed, sorting, state, vector

INSTRUCTIONS = (
    *vector.INSTRUCTIONS,
    *indexed.INSTRUCTIONS,
    *sorting.INSTRUCTIONS,
    *cube.INSTRUCTIONS,
    *state.INSTRUCTIONS,
)
