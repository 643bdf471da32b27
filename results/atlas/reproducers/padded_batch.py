# k2 pads each lattice to the states of the longest. That overflows from n = 32,768 lattices on.
import k2

n = 32_768
lattices = k2.linear_fsa([[1] * 65_534] + [[1]] * (n - 1))
lattices.get_tot_scores(use_double_scores=True, log_semiring=True)
