"""The public transforms. They take pytrees of tensors apart and hand values to a trace."""
