"""Learns a format from a chat template. docs/learning.md describes the method."""
