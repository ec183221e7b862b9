"""SAC on the DeepMind Control suite: Pixel SAC, CURL, RCRL and State SAC.

python recipes/rcrl_sac_dmc.py task=walker-walk preset=cpu
"""

from rcrl_recipes.launch import launch


def main() -> None:
    launch("sac_dmc")


if __name__ == "__main__":
    main()
