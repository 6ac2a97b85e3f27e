"""The public ops. They resolve promotion, broadcasting and indexing, and apply primitives."""
