"""From coarse daily fields to fine ones."""
