"""From a checked problem to a certified solution: equations, refinement, and the order of tries."""
