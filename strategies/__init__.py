"""One file for each method: mathematics, without I/O or Flower."""
