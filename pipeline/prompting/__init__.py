"""What the formats' prompts and grammars share."""
