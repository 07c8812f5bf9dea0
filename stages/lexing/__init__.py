"""The scanner's machinery: marks, modes, the lexer, and the use of token ids."""
