"""Vector functions: `@pl.vector_function`, and the `vf.*` instructions on the registers of the 950."""
