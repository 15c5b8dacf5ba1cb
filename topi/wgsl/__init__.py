"""The back end of `vulkan` and `metal`: kernels in WGSL, run through wgpu."""
