"""The front end of the one loop: `scanop`, `reduce` and `recur`, and what they settle alike."""
