"""One update of each agent: optimisers, targets, noise."""
