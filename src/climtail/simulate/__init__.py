"""Stand-in data in the real file layouts."""
