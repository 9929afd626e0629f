"""The two engines: the full-mesh stepper, and the reduced model with its envelope search."""
