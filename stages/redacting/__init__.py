"""The stage `redact`: finding a pattern in text that is still growing, and in JSON."""
