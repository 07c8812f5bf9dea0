"""`unspool check`: replaying many streams, and adding up what went wrong in them."""
