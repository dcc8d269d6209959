"""What Inductor calls: it fuses loops, traces each group into an AscIR graph, and writes the module that runs them."""
