"""What a compute calls to build stages: `compute`, `scanop`, `reduce`, `recur`, views, maths."""
