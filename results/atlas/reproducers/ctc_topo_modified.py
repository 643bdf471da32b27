# The modified topology has 4n + 2 arcs, a count that overflows from n = 536,870,912 tokens on.
import k2

n = 536_870_912
k2.ctc_topo(n, modified=True)
