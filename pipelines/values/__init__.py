"""Column types that are independent of any engine, and exact conversions between them."""
