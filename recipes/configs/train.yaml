defaults: [common, _self_]
hydra:
  job:
    name: rcrl_train
