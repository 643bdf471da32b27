"""Files that other processes run by path. None of them imports k2scale."""
