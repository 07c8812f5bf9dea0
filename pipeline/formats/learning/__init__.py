"""Learns a format from a chat template. docs/formats.md describes the method."""
