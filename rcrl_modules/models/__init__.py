"""Encoders, the discriminator and the agents' networks."""
