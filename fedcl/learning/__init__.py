"""Tasks, the trainer, the strategy contract and metrics. Nothing here knows of Flower."""
