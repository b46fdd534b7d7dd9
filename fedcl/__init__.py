"""Continual learning across hospitals: the model travels, the data stays."""

from fedcl.offline import silence_libraries

silence_libraries()
