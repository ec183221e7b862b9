"""Finite MDPs, their return distributions and abstractions, and Z-learning.

Arrays are numpy's. Where state-actions are numbered, (s, a) is number s * actions + a.
"""

from rcrl_modules.tabular.abstractions import bisimulation, z_irrelevance
from rcrl_modules.tabular.distributions import return_distributions
from rcrl_modules.tabular.examples import gridworld, random_mdp
from rcrl_modules.tabular.learning import z_learning
from rcrl_modules.tabular.mdp import MDP
from rcrl_modules.tabular.sampling import sample_pairs

__all__ = [
    "MDP",
    "bisimulation",
    "gridworld",
    "random_mdp",
    "return_distributions",
    "sample_pairs",
    "z_irrelevance",
    "z_learning",
]
