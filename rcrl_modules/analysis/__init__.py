"""Representation probes and plots."""
