"""Testing whether a model betrays who it was trained on."""
