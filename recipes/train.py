"""Any agent, auxiliary loss and encoder on any task: `rcrl_modules.train` as a command.

python recipes/train.py task=gym:Pendulum-v1 aux=rcrl+my_losses:InverseDynamics
"""

from rcrl_recipes.launch import launch


def main() -> None:
    launch("train")


if __name__ == "__main__":
    main()
