"""The generators of LLVM IR: one for each way to loop over a kind of kernel."""
