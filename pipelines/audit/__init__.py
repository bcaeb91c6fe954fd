"""Events: what happened to each row, and the story that they tell of one person or thing."""
