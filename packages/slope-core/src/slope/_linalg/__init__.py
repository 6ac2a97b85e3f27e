"""The primitives of linear algebra. Each works on a stack of matrices in the last two axes."""
