"""Keys, windows and sorts spelled in simpler stages, for a back end that has no kernel for them."""
