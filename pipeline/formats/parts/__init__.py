"""The parts of which a format is declared. `unspool.formats` exports them."""
