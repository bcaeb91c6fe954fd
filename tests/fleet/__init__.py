"""Real workers, beat and Flower on a real Redis."""
