"""sparsec's layers, driven exactly as PyG's are."""

from functools import partial

import sparsec.torch
from contenders import training_step

export = training_step.export
training = partial(training_step.prepare, sparsec.torch, training_step.on_edge_index)
