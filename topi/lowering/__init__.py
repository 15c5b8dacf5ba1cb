"""From stages to kernels: fusion, index arithmetic and bounds checks, shared by every back end."""
