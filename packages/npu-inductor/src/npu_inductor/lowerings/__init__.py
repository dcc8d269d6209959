"""From an FX graph to Inductor's loops: which operators fall back, and the lowerings of the npu's own."""
