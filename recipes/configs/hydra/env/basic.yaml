# @package hydra.launcher
# One run after another. This group holds our defaults for each launcher, and needs a file for each.
