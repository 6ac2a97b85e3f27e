"""From a traced Program to a call of a backend's code."""
