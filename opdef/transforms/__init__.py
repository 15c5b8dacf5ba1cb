"""`grad`, `vjp`, `jvp` and `vmap`, on functions, operators, modules and graphs."""
