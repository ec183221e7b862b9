"""Segments, pairs, replay and augmentation."""
