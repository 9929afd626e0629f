"""The kernel that notes a model's state after every piece of a load. See `sampling.py`."""

from pdn.base.arrays import Floats
from pdn.linalg.jit import kernel
from pdn.transient._march import EdgeArrays, MarchArrays, advance, copy


@kernel
def march_pieces(model: MarchArrays, pieces: EdgeArrays, state: Floats, states: Floats) -> None:
    """Carry `state` over each piece, and copy it to that row of `states`.

    `pieces.level[row + 1]` holds the change over a piece, and is used up. A difference of levels
    would lose the slope of a very short one.
    """
    for row in range(len(states)):
        advance(model, pieces, row, state)
        pieces.level[row + 1] = 0.0
        copy(state, states[row])
