"""Triton kernels and their launchers, a module per op family."""
