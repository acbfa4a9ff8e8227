"""Who reads what, in which order, and how to go on from there."""
