"""Training an encoder from stored data."""
