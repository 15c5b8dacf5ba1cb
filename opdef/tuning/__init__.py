"""`opdef.tune`: time what a strategy and a back end offer, and record what wins."""
