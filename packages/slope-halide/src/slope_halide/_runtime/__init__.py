"""Runs a plan: memory, threads and the native interpreter."""
