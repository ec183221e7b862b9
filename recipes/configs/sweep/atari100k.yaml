# @package _global_
# Atari-100k: 5 seeds x 26 games x 7 methods. A key on the command line replaces its list here.
keep_checkpoints: false  # Two checkpoints of each of the 910 runs would take about 1 TB.

hydra:
  mode: MULTIRUN
  sweeper:
    params:  # The seed changes last, so a sweep that is cut short still covers every game.
      seed: range(5)
      task: >-
        alien, amidar, assault, asterix, bank_heist, battle_zone, boxing, breakout,
        chopper_command, crazy_climber, demon_attack, freeway, frostbite, gopher, hero, jamesbond,
        kangaroo, krull, kung_fu_master, ms_pacman, pong, private_eye, qbert, road_runner,
        seaquest, up_n_down
      method: rainbow, erainbow, erainbow_sa, curl, rcrl, rcrl_curl, simple
