"""What the GPU back ends share: the printer, tiling, and kernels recast for threads."""
