"""What compiled kernels run on: the thread pool and the scratch memory of each thread."""
