"""The traces behind jvp, vjp and vmap, and their effect on Programs. They work on values."""
