"""Finds out what a chat template wants by rendering small conversations, and gives it that."""
