defaults: [common, _self_]
hydra:
  job:
    name: rcrl_sac_dmc
