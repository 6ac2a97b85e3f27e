"""GPUs through IREE: finding them, what only they need rewritten, their memory and calls."""
