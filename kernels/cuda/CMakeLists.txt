# The CUDA module is added here.
