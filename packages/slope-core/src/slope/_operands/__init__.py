"""The conversion of users' arguments into values, and of results into tensors."""
