"""The GPU target: CUDA, built by NVRTC and launched through CuPy."""
