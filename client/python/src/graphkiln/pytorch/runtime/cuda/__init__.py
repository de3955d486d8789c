"""What runs kernels on NVIDIA GPUs."""
