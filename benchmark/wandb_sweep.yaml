# A hyperparameter search. In the project's folder: wandb sweep benchmark/wandb_sweep.yaml, then the command it prints.
program: td3_bc.py
method: grid
metric: { name: eval/normalized_score, goal: maximize }
parameters:
  env: { value: hopper-medium-v2 }
  alpha: { values: [1.0, 2.5, 4.0] }
  normalize: { values: [true, false] }
  seed: { values: [0, 1, 2] }
