"""Rainbow on Atari-100k: Rainbow, ERainbow, ERainbow-sa, CURL, RCRL and RCRL+CURL.

python recipes/rcrl_rainbow_atari.py task=ms_pacman
"""

from rcrl_recipes.launch import launch


def main() -> None:
    launch("rainbow_atari")


if __name__ == "__main__":
    main()
