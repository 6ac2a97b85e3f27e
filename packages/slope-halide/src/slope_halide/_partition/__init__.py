"""Decides which values are stored, and which loop nest computes each."""
