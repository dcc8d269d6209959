"""AscIR: one fused kernel as a graph of per-element values over a box of axes. It knows nothing of Inductor."""
