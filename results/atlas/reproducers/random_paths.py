# k2 keeps a slot for each state of each path. Their count overflows from n = 2,143,198 paths on.
import k2

n = 2_143_198
lattices = k2.linear_fsa([[1] * 1_000])
k2.random_paths(lattices, use_double_scores=True, num_paths=n)
