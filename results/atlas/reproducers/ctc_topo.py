# The topology has (n + 1)(n + 2) arcs, a count that overflows from n = 46,340 tokens on.
import k2

n = 46_340
k2.ctc_topo(n)
