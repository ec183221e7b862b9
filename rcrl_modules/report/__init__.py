"""Tables, intervals and figures from run folders and score tables."""
