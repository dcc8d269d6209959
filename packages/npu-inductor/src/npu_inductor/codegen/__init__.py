"""From an AscIR graph to a logical kernel: axis order, tiling, the split over cores, and regions."""
