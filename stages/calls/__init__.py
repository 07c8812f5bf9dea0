"""The call drainer's machinery: readers of call syntax, JSON text and schema typing."""
