"""The functions that take a function: `grad`, `vjp`, `jvp`, `vmap`, `cond` and `while_loop`."""
