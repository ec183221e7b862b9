"""On Hydra's search path, which takes only packages: each recipe has its own method and sweep."""
