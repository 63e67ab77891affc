"""Runs the CUDA kernels' bodies on the host."""


def cuda_module():
    raise NotImplementedError
