"""PyTorch Geometric's layers on `edge_index`."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch_geometric
from numpy.typing import NDArray
from torch_geometric.nn import RGCNConv

from contenders import Call, training_step

# In some versions that path skips the mean for each relation.
torch_geometric.backend.use_segment_matmul = False

export = training_step.export
training = partial(training_step.prepare, torch_geometric.nn, training_step.on_edge_index)


def rgcn(A: sp.coo_array, X: NDArray[Any], W: NDArray[Any]) -> Call:
    """The layer works out the means that the values of `A` hold."""
    relation, target, source = torch.from_numpy(np.array(A.coords, np.int64))
    layer = RGCNConv(*W.shape[1:], len(W), root_weight=False, bias=False).requires_grad_(False)
    layer.load_state_dict({"weight": torch.from_numpy(W)})
    # Without a root weight, the features of the targets only say how many there are.
    features, edges = (torch.from_numpy(X), torch.empty(A.shape[1], 0)), torch.stack([source, target])
    return lambda: layer(features, edges, relation)
