"""The primitives, each with all of its rules."""
