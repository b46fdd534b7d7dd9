"""From finished visits to tables, figures and saved models."""
