"""What each objective means, and the lengths that it needs."""
