"""Cleans the chat completions of a hosted endpoint whose own parser lets markup through."""
