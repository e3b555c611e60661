"""What lets a model be traced for export.

While it is, every size is a tensor. `len`, `int` and branches on the data would fix the example's values in the file.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def size_tensor(size: Sequence[int] | Tensor) -> Tensor:
    """An image's height and width."""
    return torch.stack([torch.as_tensor(size[0]), torch.as_tensor(size[1])])
