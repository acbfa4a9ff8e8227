"""Writing and reading stores of token ids."""
