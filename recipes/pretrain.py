"""Trains an encoder on stored data, with auxiliary losses alone.

python recipes/pretrain.py runs/earlier aux=spr updates=5000 run_dir=runs/encoder
"""

import argparse

import yaml

from rcrl_modules.checks import DivergedError, SettingError
from rcrl_modules.offline.pretrain import pretrain
from rcrl_recipes.cli import import_from_here, short_errors


@short_errors()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "data", help="a run folder, a TensorDict's memmap folder, or a Minari dataset's id"
    )
    parser.add_argument(
        "settings",
        nargs="*",
        metavar="NAME=VALUE",
        help="aux, encoder, task, updates (5000), lr (0.001), run_dir (runs/pretrained), and "
        "rcrl-train's settings for the network, the batches and the losses",
    )
    args, given = parser.parse_args(), {}
    for setting in args.settings:
        name, sign, text = setting.partition("=")
        if not sign:
            raise SettingError(f"a setting is NAME=VALUE; got {setting}")
        given[name] = text if name == "run_dir" else yaml.safe_load(text)
    import_from_here()
    try:
        pretrain(args.data, **given)
    except DivergedError as error:
        raise SettingError(f"training diverged: {error}") from None


if __name__ == "__main__":
    main()
