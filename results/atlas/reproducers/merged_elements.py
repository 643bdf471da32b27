# Joining n tensors of 2^20 elements adds up their sizes, which overflows from n = 2,048 on.
import k2

n = 2_048
regular = k2.ragged.regular_ragged_shape
shape = regular(1, 1).compose(regular(1, 2**20))
k2.ragged.cat([k2.RaggedTensor(shape, shape.row_ids(2))] * n, axis=1)
