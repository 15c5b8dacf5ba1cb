"""What takes a function: `grad`, `vjp`, `jvp`, `vmap`, `cond` and `while_loop`."""
