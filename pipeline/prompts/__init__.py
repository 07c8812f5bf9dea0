"""Prompts: from a model's chat template, or from its own encoder."""
