"""Finding backends, and what core asks of them."""
