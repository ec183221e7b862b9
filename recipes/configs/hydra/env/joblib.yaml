# @package hydra.launcher
n_jobs: 2          # Runs at once. Hydra's own default, one per core, would soon fill the memory.
batch_size: "1"    # Quickly skipped runs would make joblib hand one worker many long ones.
