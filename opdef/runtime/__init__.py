"""From a function of symbolic tensors to results: specialise, plan memory, bind kernels, run."""
