"""TorchRL loss modules."""
