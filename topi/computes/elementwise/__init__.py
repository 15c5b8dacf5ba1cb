"""Maps: `compute`, broadcasting, promotion, and the functions of one element."""
