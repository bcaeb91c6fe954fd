"""Files: where they are, and how their bytes become Arrow batches and back."""
