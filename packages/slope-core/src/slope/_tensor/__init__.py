"""The Tensor class, whose methods are the ops."""
