"""Tables that keep every version of a row, each with a start and an end."""
