"""Multi-turn token sequences that keep every sampled token."""
