"""Moonshot's models, which need more than a chat template."""
