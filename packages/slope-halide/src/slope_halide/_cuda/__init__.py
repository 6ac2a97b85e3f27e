"""The same fused kernels on a GPU: their source, their schedules, and running them."""
