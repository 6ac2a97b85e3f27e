"""The Tensor class, and the conversion of users' arguments into values.

Ops make tensors and a tensor's methods are ops. Importing `tensor` first settles that cycle.
"""

from slope._tensor import tensor  # noqa: F401
