"""What is on record about k2. No measuring command may read it."""
