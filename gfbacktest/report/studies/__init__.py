"""The pages of the paper's three studies."""
