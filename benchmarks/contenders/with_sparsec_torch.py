"""sparsec's `RGCNConv`, driven exactly as PyG's is."""

from functools import partial

from contenders import training_step
from sparsec.torch import RGCNConv

export = training_step.export
training = partial(training_step.prepare, RGCNConv)
