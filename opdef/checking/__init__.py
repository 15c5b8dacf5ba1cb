"""`opdef.check`: runs varied calls on every implementation, and shrinks a call that fails."""
