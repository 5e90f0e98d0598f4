"""Feature blocks: each turns one input column into hashed features."""
