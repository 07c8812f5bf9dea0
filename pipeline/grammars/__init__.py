"""Structural tags for xgrammar, which make a model keep to a request."""
