# Each word's end reaches each word's start by two epsilon arcs, and k2 counts all those pairs.
import k2

n = 46_340
starts = [f"0 {word} 0 0" for word in range(1, n + 1)] + [f"0 {2 * n + 1} -1 0"]
words = [f"{word} {n + word} {word} 0" for word in range(1, n + 1)]
ends = [f"{n + word} 0 0 0" for word in range(1, n + 1)]
k2.remove_epsilon(k2.Fsa.from_str("\n".join([*starts, *words, *ends, str(2 * n + 1)])))
