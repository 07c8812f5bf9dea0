"""Running stages: composing them, the async runner, the push driver and logging."""
