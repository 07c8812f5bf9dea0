"""`unspool replay --explain`: the raw text, and what the parser made of each piece of it."""
