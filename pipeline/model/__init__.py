"""A model, and what it takes to answer one request with it."""
