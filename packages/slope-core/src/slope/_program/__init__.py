"""The typed SSA form of a traced function, and the passes over it."""
