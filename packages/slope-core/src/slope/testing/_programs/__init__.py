"""Random programs: a seed gives a recipe, that a function, and that is compared with eager ops."""
