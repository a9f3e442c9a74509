"""Correctness and sanitizer CI for CUDA projects: a green check means it ran."""
