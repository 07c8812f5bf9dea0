"""A chat request, read once into typed messages and tools."""
