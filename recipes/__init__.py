"""The recipe scripts. Installed, this folder is `rcrl_recipes.scripts`."""
