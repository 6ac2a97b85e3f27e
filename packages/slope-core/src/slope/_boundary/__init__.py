"""What crosses the boundary of a transformed function: pytrees, signatures and assignments."""
